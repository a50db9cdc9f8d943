"""Reads vllm-omni's store of uploaded voices, without vllm-omni."""

import os
from collections.abc import Iterable
from pathlib import Path

from safetensors import SafetensorError, safe_open

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, Voice

WHOLE, SPARE = ".safetensors", ".spare"


def store_folder() -> Path:
    return Path(os.environ.get("SPEAKER_SAMPLES_DIR", "~/.cache/vllm-omni/speakers")).expanduser()


def saved_files(folder: Path) -> dict[str, Path]:
    """By name. A spare counts while the voice that was to replace it is not whole."""
    files = files_by_name(folder, SPARE) | files_by_name(folder, WHOLE)
    return {name: path for name, path in files.items() if name != DEFAULT_VOICE}


def files_by_name(folder: Path, suffix: str) -> dict[str, Path]:
    """Of two files with one name, the later in the alphabet counts, as in vllm-omni."""
    return {name: path for path in sorted(_list(folder, suffix)) if (name := name_in(path))}


def _list(folder: Path, suffix: str) -> Iterable[Path]:
    try:
        return [path for path in folder.iterdir() if path.name.endswith(suffix)]
    except OSError:
        return []


def name_in(path: Path) -> str | None:
    """None for a file that is not a whole voice."""
    try:
        with safe_open(path, "np") as file:
            header: dict[str, str] = file.metadata() or {}
    except (OSError, SafetensorError):
        return None
    return header.get("voice_name_lower") or header.get("name", "").lower() or None


def read_saved(name: str, path: Path) -> Voice:
    try:
        with safe_open(path, "np") as file:
            header = file.metadata()
            clip = file.get_tensor("audio"), int(header["sample_rate"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise RequestError(f"voice {name!r} has no clip; upload it again as audio") from error
    return Voice(clip, header.get("ref_text"))
