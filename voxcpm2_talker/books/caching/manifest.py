"""Records which book made which parts and chapter files, since several may share a folder."""

import json
import logging
import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from voxcpm2_talker.books.caching.identity import MIN_SHARE_OF_AN_EDIT, BookIdentity, BookText
from voxcpm2_talker.books.caching.parts import PartsFolder
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.synthesis.fingerprint import digest

logger = logging.getLogger(__name__)

FILE_NAME = "voxcpm2-manifest.json"


@dataclass(eq=False)
class Entry:
    """One book in one output. The entry for parts from before the manifest has no `output`."""

    book: BookIdentity | None
    output: str | None  # a digest of its path from the parts folder
    chapter_ending: str | None  # if the output is a folder
    seed: int
    parts: set[str] = field(default_factory=set)
    chapters: set[str] = field(default_factory=set)
    excerpt_bytes: int | None = None  # the output's size, if it is one file with some chapters

    def is_of(self, book: BookText) -> bool:
        return self.book is not None and self.book.matches(book)

    def similarity(self, book: BookText) -> float:
        return self.book.similarity(book) if self.book else 0


class Manifest:
    """A parts folder's list of entries. Use it only while the folder is open, and so locked."""

    def __init__(self, parts: PartsFolder, book: BookText) -> None:
        self.entries = _read(parts.path / FILE_NAME)  # the latest run's is last
        self.book = book
        self._parts = parts

    @property
    def legacy(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.output is None), None)

    def begin(self, output: Path, chapter_ending: str | None, seed: int | None) -> Entry:
        """Finds or adds the book's entry for this output, and saves the run's seed in it."""
        location = self._location(output)
        entry = self._most_similar(
            [
                entry
                for entry in self.entries
                if (entry.output, entry.chapter_ending) == (location, chapter_ending)
                and entry.is_of(self.book)
            ]
        )
        entry = entry or Entry(None, location, chapter_ending, self._seed_of_a_new_output())
        entry.book = BookIdentity.of(self.book)
        if seed is not None:
            entry.seed = int(seed)
        self.entries = [*self._others(entry), entry]
        self.save()
        return entry

    @contextmanager
    def running(self, entry: Entry) -> Iterator[None]:
        """Adds the parts that a run has used to its entry, also if the run fails."""
        try:
            yield
        except BaseException:
            entry.parts |= self._parts.used()
            try:
                self.save()
            except TalkerError as error:  # it must not hide why the run failed
                logger.warning("The parts of this run are kept, but not listed: %s", error)
            raise

    def claim_chapters(self, entry: Entry, folder: Path, names: Collection[str]) -> None:
        """Records the chapter files that a run will write. Refuses those of another book."""
        neighbours = [
            other for other in self._others(entry) if other.output in (entry.output, None)
        ]
        for other in neighbours:
            taken = sorted(name for name in other.chapters & {*names} if (folder / name).exists())
            if taken and not other.is_of(self.book):
                raise TalkerError(
                    f"cannot write {folder / taken[0]}: an earlier run made it from another text "
                    "or file. Choose another folder, or delete that book's chapters"
                )
        for other in neighbours:
            other.chapters.difference_update(names)
        entry.chapters.update(names)
        self.save()

    def finish(self, entry: Entry, folder: Path, chapters: Collection[str]) -> list[Path]:
        """Records a whole run, and returns the files that it replaced and no other output needs."""
        used = self._parts.used()
        parts = (entry.parts - used).difference(*(other.parts for other in self._others(entry)))
        replaced = [self._parts.path / name for name in parts & self._parts.names()]
        replaced += [folder / Path(name).name for name in entry.chapters.difference(chapters)]
        entry.parts = used
        entry.chapters = set(chapters)
        self.save()
        return replaced

    def check_is_an_excerpt(self, output: Path) -> None:
        """Refuses to write some chapters over a file, unless a run of some chapters made it."""
        location = self._location(output)
        sizes = {entry.excerpt_bytes for entry in self.entries if entry.output == location}
        if output.is_file() and output.stat().st_size not in {0, *sizes}:
            raise TalkerError(
                f"cannot write some chapters to {output}: it may hold a whole book. Delete it, or "
                f"choose another output and give it the parts in {self._parts.path}"
            )

    def finish_some_chapters(self, entry: Entry, output: Path) -> None:
        """Records a run of some chapters, which cannot tell what the others still need."""
        entry.excerpt_bytes = output.stat().st_size if output.is_file() else None
        entry.parts |= self._parts.used()
        self.save()

    def unlisted_parts(self) -> set[str]:
        return self._parts.names().difference(*(entry.parts for entry in self.entries))

    def save(self) -> None:
        content = json.dumps([asdict(entry) for entry in self.entries], default=sorted)
        self._parts.write(FILE_NAME, content.encode())

    def _location(self, output: Path) -> str:
        return digest(os.path.relpath(os.path.realpath(output), self._parts.path.resolve()))

    def _seed_of_a_new_output(self) -> int:
        """Returns the seed with which the most parts are likely to be there already."""
        similar = [e for e in self.entries if e.similarity(self.book) > MIN_SHARE_OF_AN_EDIT]
        if entry := self._most_similar(similar) or self.legacy:
            return entry.seed
        return self.entries[-1].seed if self.entries else secrets.randbits(32)

    def _most_similar(self, entries: list[Entry]) -> Entry | None:
        return max(reversed(entries), key=lambda entry: entry.similarity(self.book), default=None)

    def _others(self, entry: Entry) -> list[Entry]:
        return [other for other in self.entries if other is not entry]


def _read(path: Path) -> list[Entry]:
    try:
        return TypeAdapter(list[Entry]).validate_json(path.read_bytes())
    except FileNotFoundError:
        return []
    except ValueError:
        logger.warning("%s is damaged, so the seeds of earlier runs are not known", path)
        return []
