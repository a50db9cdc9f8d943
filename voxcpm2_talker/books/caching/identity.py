"""Tells an edited book from another book."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voxcpm2_talker.synthesis.fingerprint import digest

EXCERPTS = 64
MIN_EXCERPT_CHARS = 8
MAX_EXCERPT_CHARS = 32
MIN_SHARE_OF_AN_EDIT = 0.5
MIN_SHARE_OF_A_COPY = 0.9


@dataclass(frozen=True)
class BookText:
    """The book of the current run."""

    source: str  # a digest of its file's name
    text: str

    @classmethod
    def of(cls, text: str, source: Path | None) -> Self:
        return cls(digest(source and source.name), " ".join(text.split()))


@dataclass(frozen=True)
class BookIdentity:
    """What is stored of a book to recognise it in a later run."""

    source: str
    length: int
    excerpts: list[str]  # spread evenly over its text

    @classmethod
    def of(cls, book: BookText) -> Self:
        length = len(book.text)
        size = min(length, MAX_EXCERPT_CHARS, max(MIN_EXCERPT_CHARS, length // 10))
        starts = sorted({index * (length - size) // (EXCERPTS - 1) for index in range(EXCERPTS)})
        return cls(book.source, length, [book.text[start : start + size] for start in starts])

    def matches(self, book: BookText) -> bool:
        """Whether it is the same file with most of its text, or another with nearly all of it."""
        if book.source == self.source:
            return self._share_kept(book) > MIN_SHARE_OF_AN_EDIT
        return self.similarity(book) > MIN_SHARE_OF_A_COPY

    def similarity(self, book: BookText) -> float:
        """Estimates which share of the longer of the two texts is in both."""
        return self._share_kept(book) * min(1, self.length / len(book.text))

    def _share_kept(self, book: BookText) -> float:
        return sum(excerpt in book.text for excerpt in self.excerpts) / len(self.excerpts)
