"""Saves and deletes voices. A voice is replaced by one rename, so none is ever half there."""

import hashlib
import os
import re
import threading
from pathlib import Path

from safetensors.numpy import save

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import RequestError, TalkerError
from voxcpm2_talker.voices.files import remove_partials, write_whole
from voxcpm2_talker.voices.permissions import make_private_folder, restrict_to_owner
from voxcpm2_talker.voices.saved import BACKUP, WHOLE, saved_voices, voices_in
from voxcpm2_talker.voices.voice import key_of

# vllm-omni's variables, which its operators may have set.
CAP, POLICY = "SPEAKER_MAX_UPLOADED", "VLLM_OMNI_SPEAKER_REGISTRATION_POLICY"
DEFAULT_CAP = 1000


class VoiceStore:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        cap, policy = os.environ.get(CAP, "").strip(), os.environ.get(POLICY, "overwrite").lower()
        if policy not in ("overwrite", "immutable"):
            raise TalkerError(f"{POLICY} must be overwrite or immutable, not {policy!r}")
        self._cap = int(cap) if cap.isdecimal() else DEFAULT_CAP
        self._may_replace = policy == "overwrite"
        restrict_to_owner(folder)

    def save(self, samples: Samples, header: dict[str, str]) -> None:
        """Raises `OSError` if it cannot be written. The `name` in the header is the voice's."""
        key = key_of(header["name"])
        data = save({"audio": samples}, header | {"voice_name_lower": key})
        with self._lock:
            self._check_room(key)
            make_private_folder(self._folder)
            old = self._files_of(key)
            path = old[-1].with_suffix(WHOLE) if old else self._folder / _file_name(key)
            write_whole(path, data, label=_digest(key), is_private=True)
            for other in set(old) - {path}:
                other.unlink(missing_ok=True)

    def delete(self, name: str) -> bool:
        """False if there is no such voice. What a killed upload left holds its sound, and goes."""
        key = key_of(name)
        with self._lock:
            remove_partials(self._folder, _digest(key))
            for path in (files := self._files_of(key)):
                path.unlink(missing_ok=True)
        return bool(files)

    def _files_of(self, key: str) -> list[Path]:
        """The one that counts is the last, so a kill amid a deletion brings no older voice back."""
        voices = [*voices_in(self._folder, BACKUP), *voices_in(self._folder, WHOLE)]
        return [voice.path for voice in voices if voice.key == key]

    def _check_room(self, key: str) -> None:
        saved = saved_voices(self._folder)
        if key in saved and not self._may_replace:
            raise RequestError(f"voice {key!r} exists, and {POLICY} is immutable; delete it first")
        if key not in saved and len(saved) >= self._cap:
            raise RequestError(
                f"the limit of {self._cap} saved voices is reached; delete one, or raise {CAP}"
            )


def _file_name(key: str) -> str:
    """The same for two servers that save a name at once, and harmless whatever the name holds."""
    legible = re.sub(r"[^a-z0-9-]", "_", key)[:60]
    return f"{legible}_{_digest(key)}{WHOLE}"


def _digest(key: str) -> str:
    """A name from the command line may hold bytes that are no text."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]
