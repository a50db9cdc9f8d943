"""Defines a document: the blocks of a file that are read aloud."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import regex

from voxcpm2_talker.text.style import split_style

Kind = Literal["paragraph", "heading", "item", "rule"]  # an item is a list item or a table row

ENDED = regex.compile(r"(?:[\p{Term}\u2026][\p{Pe}\p{Pf}\"']*|>|^)$")
ALPHANUMERIC = regex.compile(r"[\p{L}\p{N}]")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")


@dataclass
class Block:
    """A paragraph, heading, item or horizontal rule, without its markup."""

    text: str
    kind: Kind = "paragraph"
    level: int = 0  # of a heading
    anchors: set[str] = field(default_factory=set)  # the ids that lead to it
    chapter: str | None = None  # the title of the chapter that it opens
    voice: str | None = None  # in place of the request's

    def as_sentence(self) -> str:
        """Returns the text with a final stop, so that a heading or an item does not run on."""
        if ENDED.search(self.text[-20:]):
            return self.text
        return self.text + ("\u3002" if UNSPACED.match(self.text[-1]) else ".")


@dataclass(frozen=True)
class Skipped:
    """Words of the source that are not spoken."""

    reason: str  # such as "footnote"
    text: str = ""

    def __str__(self) -> str:
        return f"{self.reason}: {self.text}" if self.text else self.reason


@dataclass
class Document:
    blocks: list[Block]
    title: str | None = None
    author: str | None = None
    cover: bytes | None = None
    skipped: list[Skipped] = field(default_factory=list)
    typed: str | None = None  # the unchanged source, if it is plain text
    is_prose: bool = True  # a reader has taken its markup, so `<p>` in it is a word and not SSML

    @property
    def may_have_a_style(self) -> bool:
        """Whether a leading bracket may be a style. With markup, only `(style)text` is one."""
        if self.typed is not None:
            return True
        first = next((block.text for block in self.blocks if block.text), "")
        return bool(split_style(first, allow_space=False)[0])

    @property
    def text(self) -> str:
        """All blocks as one text. An empty `()` keeps a leading aside from being a style."""
        if self.typed is not None:
            return self.typed
        text = "\n\n".join(block.text for block in self.blocks)
        is_aside = text.lstrip().startswith("(") and not self.may_have_a_style
        return f"(){text}" if is_aside else text

    @property
    def length(self) -> int:
        return sum(len(b.text) for b in self.blocks) if self.typed is None else len(self.typed)


def note_skipped(skipped: list[Skipped], reason: str, text: str) -> None:
    """Adds the text to the list as one line, if it has a letter or a digit."""
    if ALPHANUMERIC.search(text):
        skipped.append(Skipped(reason, " ".join(text.split())))


def mark_chapters(blocks: list[Block]) -> None:
    """Starts a chapter at each heading of the highest level that occurs twice, or above it."""
    headings = [block for block in blocks if block.kind == "heading"]
    counts = Counter(block.level for block in headings)
    level = min((level for level, count in counts.items() if count > 1), default=min(counts or [0]))
    for block in headings:
        if block.level <= level:
            block.chapter = block.text
