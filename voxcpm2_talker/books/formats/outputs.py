"""The outputs of a book: one file, an m4b with chapter marks, or a file for each chapter."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Protocol

import regex

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.drafts import draft_of
from voxcpm2_talker.audio.files import FORMATS, audio_writer, check_destination
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.text.documents.document import Document

M4B = ".m4b"
NOT_IN_A_NAME = regex.compile(r"[^\w\p{M}',()-]+")
MAX_NAME_BYTES = 120


class Output(Protocol):
    def begin_chapter(self, title: str) -> None: ...
    def write(self, samples: Samples) -> None: ...


def is_folder(path: Path) -> bool:
    return not path.suffix or (path.is_dir() and path.suffix.lower() not in (*FORMATS, M4B))


def has_chapters(path: Path) -> bool:
    return is_folder(path) or path.suffix.lower() == M4B


def check_output(path: Path) -> None:
    if not is_folder(path):
        check_destination(path, (*FORMATS, M4B))
    elif not path.parent.is_dir():
        raise TalkerError(f"cannot write {path}: there is no folder {path.parent}")
    elif path.exists() and not path.is_dir():
        raise TalkerError(f"cannot write {path}: it is no folder, and its name has no ending")


@contextmanager
def one_file(
    path: Path, rate: int, document: Document, is_worth_keeping: Callable[[], bool]
) -> Iterator[Output]:
    """Yields the output for one file, which replaces `path` when the block succeeds."""
    is_m4b = path.suffix.lower() == M4B
    with draft_of(path, lambda: not is_m4b and is_worth_keeping()) as file:
        if is_m4b:
            from voxcpm2_talker.books.formats.m4b import M4bWriter

            with closing(M4bWriter(file, rate, document)) as writer:
                yield writer
        else:
            with audio_writer(file, path.suffix, rate) as write:
                yield _Unmarked(write)


class _Unmarked:
    def __init__(self, write: Callable[[Samples], None]) -> None:
        self._write = write

    def begin_chapter(self, title: str) -> None:
        pass

    def write(self, samples: Samples) -> None:
        self._write(samples)


def chapter_names(titles: Sequence[str], ending: str) -> list[str]:
    digits = max(2, len(str(len(titles))))
    names = []
    for number, title in enumerate(titles, 1):
        name = NOT_IN_A_NAME.sub(" ", title).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        names.append(f"{number:0{digits}} {name.strip()}".strip() + ending)
    return names


class ChapterFiles(ExitStack):
    """Writes each chapter to the next of `paths`. A file gets its name when it is whole."""

    def __init__(self, paths: Iterable[Path], rate: int) -> None:
        super().__init__()
        self._paths = iter(paths)
        self._rate = rate

    def begin_chapter(self, title: str) -> None:
        self.close()
        path = next(self._paths)
        file = self.enter_context(draft_of(path))
        self._write = self.enter_context(audio_writer(file, path.suffix, self._rate))

    def write(self, samples: Samples) -> None:
        self._write(samples)
