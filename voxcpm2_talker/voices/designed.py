"""Caches designed voices on the disk, separately for each model."""

import hashlib
import io
import json
import logging
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from voxcpm2_talker.audio.clips import read_at_own_rate
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.model.weights import weight_files
from voxcpm2_talker.voices.design import SCRIPT, Design
from voxcpm2_talker.voices.files import write_whole
from voxcpm2_talker.voices.permissions import DESIGNED, make_private_folder
from voxcpm2_talker.voices.voice import Voice

logger = logging.getLogger(__name__)

PROBE_BYTES = 1024
LOCK_SECONDS = 30


class DesignedVoices:
    def __init__(self, model_folder: Path, store: Path) -> None:
        self._model_folder = model_folder
        self._store = store
        self._known: dict[str, Voice] = {}

    @cached_property
    def _folder(self) -> Path:
        return self._store / DESIGNED / model_id(self._model_folder)

    def find(self, name: str) -> Voice | None:
        if name not in self._known and (wav := _read(self._folder / f"{name}.wav")):
            self._known.setdefault(name, _voice(wav))
        return self._known.get(name)

    def save(self, design: Design) -> Voice:
        """Saves a good design and returns its voice, or that of a process that was first."""
        import soundfile

        samples, rate = design.clip()
        wav = io.BytesIO()
        soundfile.write(wav, samples.clip(-1, 1), rate, "PCM_16", format="WAV")
        if design.is_good:
            voice = _voice(self._publish(design.name, wav.getvalue()))
        elif (saved := self.find(design.name)) is not None:
            voice = saved
        else:
            logger.warning(
                "Voice %s had no good generation, so it uses an unsaved fallback", design.name
            )
            voice = Voice(wav.getvalue())
        return self._known.setdefault(design.name, voice)

    def _publish(self, name: str, wav: bytes) -> bytes:
        """Writes the clip unless the store has one, and returns the clip to use."""
        path = self._folder / f"{name}.wav"
        try:
            for folder in (self._store, self._folder.parent, self._folder):
                make_private_folder(folder)
            with FileLock(self._folder / ".lock", timeout=LOCK_SECONDS, mode=0o600):
                if earlier := _read(path):
                    return earlier
                write_whole(path, wav, is_private=True)
        except OSError as error:
            logger.warning("Voice %s cannot be saved, and lasts for this process: %s", name, error)
        return _read(path) or wav


def model_id(folder: Path) -> str:
    """Returns a hash of the first bytes of each tensor.

    The hash survives a move of the folder. Hashing all the weights would take seconds.
    """
    digest = hashlib.sha256()
    with weight_files(folder)[0].open("rb") as file:
        tensors = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.tell()
        for name in sorted(tensors.keys() - {"__metadata__"}):
            start, stop = tensors[name]["data_offsets"]
            file.seek(data + start)
            digest.update(file.read(min(PROBE_BYTES, stop - start)))
    return digest.hexdigest()[:16]


def _voice(wav: bytes) -> Voice:
    """Returns the clip in reference mode, in which requests share its KV blocks."""
    return Voice(wav, SCRIPT, "reference")


def _read(path: Path) -> bytes | None:
    try:
        wav = path.read_bytes()
        read_at_own_rate(wav)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, RequestError) as error:
        logger.warning("%s is unreadable, so the voice is designed again: %s", path, error)
        return None
    return wav
