"""Reads the store of saved voices, whose files vllm-omni reads and writes too."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.voices.voice import Voice

if TYPE_CHECKING:
    from voxcpm2_talker.inputs.request import Caller

SUFFIX = ".safetensors"
CALLERS = "callers"  # holds a folder for each caller. vllm-omni reads no subfolder of the store
# The `embedding_source` of a voice that is only an adapter. vllm-omni reads no tensor of it.
ADAPTER_ONLY = "lora"


@dataclass(frozen=True)
class SavedVoice:
    """A voice's file and its metadata. The clip is read only on demand."""

    key: str
    path: Path
    header: dict[str, str]
    is_private: bool = False

    def is_managed_by(self, caller: "Caller") -> bool:
        """Returns whether a caller that sees this voice may also export and delete it."""
        return self.is_private or caller.is_admin

    def read(self) -> Voice:
        try:
            with safe_open(self.path, "np") as file:
                header = file.metadata()  # the file may have been replaced since it was listed
                if header.get("embedding_source") == ADAPTER_ONLY:
                    return Voice(lora=header["lora"], is_private=self.is_private)
                clip = file.get_tensor("audio"), int(header["sample_rate"])
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise RequestError(
                f"voice {self.key!r} has no clip; upload it again as audio"
            ) from error
        return Voice(
            clip, header.get("ref_text"), lora=header.get("lora"), is_private=self.is_private
        )

    def as_wav(self) -> bytes:
        voice = self.read()
        if not isinstance(voice.clip, tuple):
            raise RequestError(
                f"voice {self.key!r} has no clip to export; it is only the adapter {voice.lora!r}"
            )
        return wav_of(*voice.clip)


def wav_of(samples: NDArray[Any], rate: int) -> bytes:
    """Returns a wav file, in float32 so that nothing is lost."""
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, samples, rate, format="wav", subtype="FLOAT")
    return file.getvalue()


def store_folder() -> Path:
    return Path(os.environ.get("SPEAKER_SAMPLES_DIR", "~/.cache/vllm-omni/speakers")).expanduser()


def is_in_a_private_store(path: Path, store: Path) -> bool:
    """Returns whether a resolved path lies among the callers' voices, however it is spelled."""
    for folder in path.parents:
        with suppress(OSError):
            if folder.samefile(store / CALLERS):
                return True
    return False


def voices_in(folder: Path, suffix: str = SUFFIX) -> list[SavedVoice]:
    """Returns a folder's voices, sorted by file name. Damaged and unrelated files are skipped."""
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
    """Returns a file's metadata. Cached, since every request that names a voice lists the store."""
    with safe_open(path, "np") as file:
        return file.metadata() or {}
