"""Lists, saves and deletes voices. One rename replaces a voice, so none is ever half written."""

import hashlib
import os
import re
import threading
from pathlib import Path

from safetensors.numpy import save

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import RequestError, TalkerError
from voxcpm2_talker.voices.files import remove_partials, write_whole
from voxcpm2_talker.voices.migration import migrate
from voxcpm2_talker.voices.permissions import make_private_folder, restrict_to_owner
from voxcpm2_talker.voices.saved import SUFFIX, SavedVoice, voices_in
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

# vllm-omni's variables, which its operators may have set.
MAX_VOICES_VARIABLE = "SPEAKER_MAX_UPLOADED"
POLICY_VARIABLE = "VLLM_OMNI_SPEAKER_REGISTRATION_POLICY"
DEFAULT_MAX_VOICES = 1000


class StoreReader:
    """Opens a store, which migrates it, and lists its voices."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unmigrated = migrate(folder)

    def voices(self) -> dict[str, SavedVoice]:
        """Returns the voices that are on the disk now, by their names in lower case."""
        return {voice.key: voice for voice in self._files() if voice.key != DEFAULT_VOICE}

    def _files(self) -> list[SavedVoice]:
        """Returns every voice file. Of two with one voice's name the last wins, as in vllm-omni."""
        unmigrated = [voice for voice in self._unmigrated if voice.path.exists()]
        return unmigrated + voices_in(self.folder)


class VoiceStore(StoreReader):
    """Opens a store for writing too, and closes it to other users."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._lock = threading.Lock()
        limit = os.environ.get(MAX_VOICES_VARIABLE, "").strip()
        policy = os.environ.get(POLICY_VARIABLE, "overwrite").lower()
        if policy not in ("overwrite", "immutable"):
            raise TalkerError(f"{POLICY_VARIABLE} must be overwrite or immutable, not {policy!r}")
        self._max_voices = int(limit) if limit.isdecimal() else DEFAULT_MAX_VOICES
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
            make_private_folder(self.folder)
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

    def _files_of(self, key: str) -> list[Path]:
        """Returns a voice's files, the current one last: a killed deletion revives no older one."""
        return [voice.path for voice in self._files() if voice.key == key]

    def _check_limits(self, key: str) -> None:
        saved = self.voices()
        if key in saved and not self._may_replace:
            raise RequestError(
                f"voice {key!r} exists, and {POLICY_VARIABLE} is immutable; delete it first"
            )
        if key not in saved and len(saved) >= self._max_voices:
            raise RequestError(
                f"the limit of {self._max_voices} saved voices is reached; "
                f"delete one, or raise {MAX_VOICES_VARIABLE}"
            )


def _file_name(key: str) -> str:
    """Returns a safe file name, which is the same for two servers that save a voice at once."""
    legible = re.sub(r"[^a-z0-9-]", "_", key)[:60]
    return f"{legible}_{_digest(key)}{SUFFIX}"


def _digest(key: str) -> str:
    """Hashes a name. One from the command line may hold bytes that are not UTF-8."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]
