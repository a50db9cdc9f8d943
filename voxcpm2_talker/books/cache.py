"""The folder of a book's finished segments. Each is named by all that decides its audio."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import soundfile
from filelock import FileLock, Timeout

from voxcpm2_talker.books.narrators import Take
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.voices.files import write_whole

PART = re.compile(r"[0-9a-f]{24}\.(wav|json)")
UNFINISHED = "[0-9a-f]" * 16 + ".partial"


class SegmentCache:
    """A file is written whole or not at all. One that is damaged counts as missing."""

    def __init__(self, folder: Path, rate: int) -> None:
        self.folder, self._rate, self._used = folder, rate, set[str]()

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            self.folder.mkdir(exist_ok=True)
            with FileLock(self.folder / "lock", timeout=0):
                yield
        except Timeout as error:
            raise TalkerError(f"another run is using {self.folder}; see --parts") from error
        except OSError as error:
            raise TalkerError(f"cannot write in {self.folder}: {error.strerror}") from error

    def take(self, key: str) -> Take | None:
        try:
            with soundfile.SoundFile(self._path(f"{key}.wav")) as file:
                take = Take(file.read(dtype="float32"), file.comment.endswith("cut short"))
                return take if file.comment == _label(take) else None
        except soundfile.SoundFileError:
            return None

    def keep(self, key: str, take: Take) -> None:
        """In floats, so that a kept segment has the very samples of a new one."""
        data = io.BytesIO()
        with soundfile.SoundFile(data, "w", self._rate, 1, "FLOAT", format="wav") as file:
            file.comment = _label(take)
            file.write(take.samples)
        self.write(f"{key}.wav", data.getvalue())

    def note(self, key: str) -> Any:
        try:
            return json.loads(self._path(f"{key}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def keep_note(self, key: str, value: object) -> None:
        self.write(f"{key}.json", json.dumps(value).encode())

    def names(self) -> set[str]:
        """Lists the parts and notes in the folder."""
        return {path.name for path in self.folder.iterdir() if PART.fullmatch(path.name)}

    def used(self) -> set[str]:
        """Lists those that this run has read or written."""
        return self._used & self.names()

    def unfinished(self) -> list[Path]:
        """Lists the files that a killed run was writing."""
        return list(self.folder.glob(UNFINISHED))

    def write(self, name: str, data: bytes) -> None:
        try:
            write_whole(self._path(name), data)
        except OSError as error:
            raise TalkerError(f"cannot write in {self.folder}: {error.strerror}") from error

    def _path(self, name: str) -> Path:
        self._used.add(name)
        return self.folder / name


def _label(take: Take) -> str:
    """With the length, since libsndfile reads half a file without complaint."""
    return f"{len(take.samples)} samples{', cut short' * take.is_cut_short}"
