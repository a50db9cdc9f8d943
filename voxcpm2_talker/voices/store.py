"""Lists, saves and deletes voices. One rename replaces a voice, so none is ever half written."""

import copy
import hashlib
import os
import re
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from typing import Self

from safetensors.numpy import save

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import RequestError, TalkerError
from voxcpm2_talker.voices.files import make_private_subfolder, remove_partials, write_whole
from voxcpm2_talker.voices.migration import migrate
from voxcpm2_talker.voices.permissions import make_private_folder, restrict_to_owner
from voxcpm2_talker.voices.saved import CALLERS, SUFFIX, SavedVoice, voices_in
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

# vllm-omni's variables, which its operators may have set.
MAX_VOICES_VARIABLE = "SPEAKER_MAX_UPLOADED"
POLICY_VARIABLE = "VLLM_OMNI_SPEAKER_REGISTRATION_POLICY"
DEFAULT_MAX_VOICES = 1000
MAX_PRIVATE_VARIABLE = "VOXCPM2_TALKER_MAX_PRIVATE_VOICES"
DEFAULT_MAX_PRIVATE = 100  # of each caller


class StoreReader:
    """Opens a store, which migrates it, and lists its shared voices."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_private = False
        self._root = folder
        self._unmigrated = migrate(folder)

    def of_caller(self, name: str) -> Self:
        """Returns the store of one caller's private voices, without touching the disk."""
        if Path(name).name != name or name in ("", ".."):
            raise ValueError(f"{name!r} is not a caller's name")
        private = copy.copy(self)
        private.folder = self._root / CALLERS / name.lower()
        private.is_private = True
        private._unmigrated = []
        return private

    def callers(self) -> list[str]:
        """Returns the names of the callers that have private voices, in lower case."""
        return sorted(path.name for path in self._root.glob(f"{CALLERS}/*") if voices_in(path))

    def voices(self) -> dict[str, SavedVoice]:
        """Returns the voices that are on the disk now, by their names in lower case."""
        return {voice.key: voice for voice in self._files() if voice.key != DEFAULT_VOICE}

    def _files(self) -> list[SavedVoice]:
        """Returns every voice file. Of two with one voice's name the last wins, as in vllm-omni."""
        if self.is_private:
            return [replace(voice, is_private=True) for voice in voices_in(self.folder)]
        unmigrated = [voice for voice in self._unmigrated if voice.path.exists()]
        return unmigrated + voices_in(self.folder)


class VoiceStore(StoreReader):
    """Opens a store for writing too, and closes it to other users."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._lock = threading.Lock()
        policy = os.environ.get(POLICY_VARIABLE, "overwrite").lower()
        if policy not in ("overwrite", "immutable"):
            raise TalkerError(f"{POLICY_VARIABLE} must be overwrite or immutable, not {policy!r}")
        self._max_voices = _limit(MAX_VOICES_VARIABLE, DEFAULT_MAX_VOICES)
        self._max_private = _limit(MAX_PRIVATE_VARIABLE, DEFAULT_MAX_PRIVATE)
        self._may_replace = policy == "overwrite"
        restrict_to_owner(folder)

    def save(self, samples: Samples | None, header: dict[str, str]) -> None:
        """Saves a voice under the header's `name`. Raises `OSError` if it cannot be written."""
        key = key_of(header["name"])
        data = save(
            {} if samples is None else {"audio": samples}, header | {"voice_name_lower": key}
        )
        with self._lock:
            self._check_limits(key)
            self._make_folder()
            old = self._files_of(key)
            path = old[-1].with_suffix(SUFFIX) if old else self.folder / _file_name(key)
            write_whole(path, data, label=_digest(key), is_private=True)
            for other in set(old) - {path}:
                other.unlink(missing_ok=True)

    def delete(self, name: str) -> bool:
        """Deletes a voice, and returns whether it existed.

        The partial files of its killed uploads go too, since they hold its audio.
        """
        key = key_of(name)
        with self._lock:
            remove_partials(self.folder, _digest(key))
            files = self._files_of(key)
            for path in files:
                path.unlink(missing_ok=True)
        return bool(files)

    def delete_caller(self, name: str) -> int:
        """Deletes a caller's folder, and returns how many voices it held."""
        private = self.of_caller(name)
        with self._lock:
            count = len(private.voices())
            if private.folder.exists():
                shutil.rmtree(private.folder)
        return count

    def _make_folder(self) -> None:
        make_private_folder(self._root)
        if self.is_private:
            make_private_subfolder(self.folder.parent)
            make_private_subfolder(self.folder)

    def _files_of(self, key: str) -> list[Path]:
        """Returns a voice's files, the current one last: a killed deletion revives no older one."""
        return [voice.path for voice in self._files() if voice.key == key]

    def _check_limits(self, key: str) -> None:
        saved = self.voices()
        if key in saved and not self._may_replace:
            raise RequestError(
                f"voice {key!r} exists, and {POLICY_VARIABLE} is immutable; delete it first"
            )
        limit = self._max_private if self.is_private else self._max_voices
        if key not in saved and len(saved) >= limit:
            variable = MAX_PRIVATE_VARIABLE if self.is_private else MAX_VOICES_VARIABLE
            raise RequestError(
                f"the limit of {limit} saved voices is reached; delete one, or raise {variable}"
            )


def _limit(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else default


def _file_name(key: str) -> str:
    """Returns a safe file name, which is the same for two servers that save a voice at once."""
    legible = re.sub(r"[^a-z0-9-]", "_", key)[:60]
    return f"{legible}_{_digest(key)}{SUFFIX}"


def _digest(key: str) -> str:
    """Hashes a name. One from the command line may hold bytes that are not UTF-8."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]
