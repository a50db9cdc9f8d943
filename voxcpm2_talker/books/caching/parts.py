"""A book's parts folder, which holds a wav file for each generation, and notes in JSON."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import soundfile
from filelock import FileLock, Timeout

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.synthesis.fingerprint import digest
from voxcpm2_talker.voices.files import write_whole

PART = re.compile(r"[0-9a-f]{24}\.(wav|json)")
UNFINISHED = "[0-9a-f]" * 16 + ".partial"


class PartsFolder:
    """Writes each file whole or not at all, and counts a damaged one as missing."""

    def __init__(self, path: Path, rate: int) -> None:
        self.path = path
        self._rate = rate
        self._used: set[str] = set()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Creates the folder if need be, and locks it against other runs."""
        try:
            self.path.mkdir(exist_ok=True)
            with FileLock(self.path / "lock", timeout=0):
                yield
        except Timeout as error:
            raise TalkerError(f"another run is using {self.path}; see --parts") from error
        except OSError as error:
            raise TalkerError(f"cannot write in {self.path}: {error.strerror}") from error

    def read_part(self, name: str) -> Chunk | None:
        try:
            with soundfile.SoundFile(self._use(f"{name}.wav")) as file:
                is_cut_short = file.comment.endswith("cut short")
                part = Chunk(file.read(dtype="float32"), "length" if is_cut_short else "stop")
                return part if file.comment == _label(part) else None
        except soundfile.SoundFileError:
            return None

    def write_part(self, name: str, part: Chunk) -> None:
        """Stores a generation in floats, so that a kept one has the very samples of a new one."""
        data = io.BytesIO()
        with soundfile.SoundFile(data, "w", self._rate, 1, "FLOAT", format="wav") as file:
            file.comment = _label(part)
            file.write(part.audio)
        self.write(f"{name}.wav", data.getvalue())

    def read_note(self, name: str) -> Any:
        try:
            return json.loads(self._use(f"{name}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write_note(self, name: str, value: object) -> None:
        self.write(f"{name}.json", json.dumps(value).encode())

    def choice(self, name: str) -> list[int]:
        """Returns a segment's chosen attempt and its newest one, from the note of this name."""
        return self.read_note(name) or [0, 0]

    def names(self) -> set[str]:
        """Lists the parts and notes in the folder."""
        return {path.name for path in self.path.iterdir() if PART.fullmatch(path.name)}

    def used(self) -> set[str]:
        """Lists the parts and notes that this run has read or written."""
        return self._used & self.names()

    def unfinished(self) -> list[Path]:
        """Lists the files that a killed run was writing."""
        return list(self.path.glob(UNFINISHED))

    def write(self, name: str, data: bytes) -> None:
        try:
            write_whole(self._use(name), data)
        except OSError as error:
            raise TalkerError(f"cannot write in {self.path}: {error.strerror}") from error

    def _use(self, name: str) -> Path:
        self._used.add(name)
        return self.path / name


def choice_name(first_part: str) -> str:
    """Names the note that says which attempt at a segment is used, after the first attempt."""
    return digest("choice", first_part)


def _label(part: Chunk) -> str:
    """Describes a part with its length, since libsndfile reads half a file without complaint."""
    return f"{len(part.audio)} samples{', cut short' * (part.finish_reason == 'length')}"
