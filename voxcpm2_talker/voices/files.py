"""Writes a file so that a kill or a full disk leaves the old one or the new one, complete."""

import os
import secrets
from contextlib import suppress
from pathlib import Path


def write_whole(path: Path, data: bytes, label: str = "", is_private: bool = False) -> None:
    """Replaces a file by one rename. A private file has mode 0600 from its first byte on.

    A kill leaves a partial file, which `remove_partials` finds by its label.
    """
    partial = path.with_name(f"{label}{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb", opener=_open_private if is_private else None) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _open_private(path: str, flags: int) -> int:
    """Opens a file for one user. Under sudo that is the folder's owner, whose server reads it."""
    descriptor = os.open(path, flags, 0o600)
    _give_to_owner_of(Path(path).parent, descriptor)
    return descriptor


def make_private_subfolder(folder: Path) -> None:
    """Makes a folder for one user. Under sudo that is the owner of its parent."""
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
        _give_to_owner_of(folder.parent, folder)


def _give_to_owner_of(folder: Path, made: int | Path) -> None:
    if os.name == "posix" and os.geteuid() == 0:
        with suppress(OSError):  # root may lack that right, as on NFS, and then keeps the file
            status = folder.stat()
            os.chown(made, status.st_uid, status.st_gid, follow_symlinks=isinstance(made, int))


def remove_partials(folder: Path, label: str) -> None:
    for partial in folder.glob(f"{label}*.partial"):
        partial.unlink(missing_ok=True)
