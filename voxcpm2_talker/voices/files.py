"""Writes a file so that a kill or a full disk leaves the old one or the new one, whole."""

import os
import secrets
from pathlib import Path


def write_whole(path: Path, data: bytes, label: str = "") -> None:
    """A kill leaves a partial file, which `remove_partials` finds by its label."""
    partial = path.with_name(f"{label}{secrets.token_hex(8)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path, label: str) -> None:
    for partial in folder.glob(f"{label}*.partial"):
        partial.unlink(missing_ok=True)
