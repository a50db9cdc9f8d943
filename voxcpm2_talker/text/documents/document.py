"""What is read aloud of a file."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import regex

from voxcpm2_talker.text.style import split_style

Kind = Literal["paragraph", "heading", "item", "rule"]  # an item is of a list, or a table's row

ENDED = regex.compile(r"(?:[\p{Term}\u2026][\p{Pe}\p{Pf}\"']*|>|^)$")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")


@dataclass
class Block:
    text: str
    kind: Kind = "paragraph"
    level: int = 0  # of a heading
    anchors: set[str] = field(default_factory=set)  # the ids that lead to it
    chapter: str | None = None  # the title of the chapter that it opens

    def as_sentence(self) -> str:
        """With a full stop, or a heading or a list's item would run on into what follows."""
        if ENDED.search(self.text[-20:]):
            return self.text
        return self.text + ("\u3002" if UNSPACED.match(self.text[-1]) else ".")


@dataclass
class Document:
    blocks: list[Block]
    title: str | None = None
    author: str | None = None
    cover: bytes | None = None
    skipped: list[str] = field(default_factory=list)  # parts that have words and are not read
    typed: str | None = None  # all of a plain text, as it is

    @property
    def may_have_a_style(self) -> bool:
        """False for a document with markup, unless it opens with `(style)text`, with no space."""
        if self.typed is not None:
            return True
        first = next((block.text for block in self.blocks if block.text), "")
        return bool(split_style(first, allow_space=False)[0])

    @property
    def text(self) -> str:
        """All that is read, as one text. An empty `()` keeps a leading aside from being a style."""
        if self.typed is not None:
            return self.typed
        text = "\n\n".join(block.text for block in self.blocks)
        is_aside = text.lstrip().startswith("(") and not self.may_have_a_style
        return f"(){text}" if is_aside else text

    @property
    def length(self) -> int:
        return sum(len(b.text) for b in self.blocks) if self.typed is None else len(self.typed)


def mark_chapters(blocks: list[Block]) -> None:
    """At the highest level of heading that occurs twice, and at all above it."""
    headings = [block for block in blocks if block.kind == "heading"]
    counts = Counter(block.level for block in headings)
    level = min((level for level, count in counts.items() if count > 1), default=min(counts or [0]))
    for block in headings:
        if block.level <= level:
            block.chapter = block.text
