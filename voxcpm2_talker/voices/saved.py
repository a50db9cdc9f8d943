"""Reads the store of saved voices, whose files vllm-omni reads and writes too."""

import io
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from safetensors import SafetensorError, safe_open

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, Voice

WHOLE, BACKUP = ".safetensors", ".spare"


@dataclass(frozen=True)
class SavedVoice:
    key: str
    path: Path
    header: dict[str, str]

    def read(self) -> Voice:
        try:
            with safe_open(self.path, "np") as file:
                header = file.metadata()  # the file may have been replaced since it was listed
                clip = file.get_tensor("audio"), int(header["sample_rate"])
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise RequestError(
                f"voice {self.key!r} has no clip; upload it again as audio"
            ) from error
        return Voice(clip, header.get("ref_text"))

    def as_wav(self) -> bytes:
        """In float32, so that it loses nothing."""
        import soundfile

        clip = self.read().clip
        assert isinstance(clip, tuple)
        soundfile.write(file := io.BytesIO(), *clip, format="wav", subtype="FLOAT")
        return file.getvalue()


def store_folder() -> Path:
    return Path(os.environ.get("SPEAKER_SAMPLES_DIR", "~/.cache/vllm-omni/speakers")).expanduser()


def saved_voices(folder: Path) -> dict[str, SavedVoice]:
    """By name. A backup counts while the voice that was to replace it is not whole."""
    voices = voices_by_name(folder, BACKUP) | voices_by_name(folder, WHOLE)
    return {name: voice for name, voice in voices.items() if name != DEFAULT_VOICE}


def voices_by_name(folder: Path, suffix: str) -> dict[str, SavedVoice]:
    """Of two files with one name, the later in the alphabet counts, as in vllm-omni."""
    return {voice.key: voice for voice in voices_in(folder, suffix)}


def voices_in(folder: Path, suffix: str) -> list[SavedVoice]:
    """Files that are not whole voices are passed over."""
    try:
        paths = sorted(path for path in folder.iterdir() if path.name.endswith(suffix))
    except OSError:
        return []
    return [voice for path in paths if (voice := _voice_at(path))]


def _voice_at(path: Path) -> SavedVoice | None:
    try:
        status = path.stat()
        header = _header(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except (OSError, SafetensorError):
        return None
    key = header.get("voice_name_lower") or header.get("name", "").lower()
    return SavedVoice(key, path, header) if key else None


@lru_cache(maxsize=8192)
def _header(path: Path, version: tuple[int, int, int]) -> dict[str, str]:
    """Cached, since every request that names a voice lists the store."""
    with safe_open(path, "np") as file:
        return file.metadata() or {}
