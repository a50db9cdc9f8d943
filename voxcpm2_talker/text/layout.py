"""Finds the paragraphs, wrapped lines and separators of plain text."""

from collections.abc import Iterator
from itertools import groupby, islice

import regex

from voxcpm2_talker.text.pacing import pace

MARKS = r"*#~=_+^|•·§⁂❦\-\u2013\u2014"
# A lone "=" or "+" may be part of a sum.
SEPARATOR = regex.compile(
    rf"[ \t]*+(?:[*#~•§⁂❦][ \t]*+){{1,2}}+|[ \t]*+(?:[{MARKS}][ \t]*+){{3,}}+"
)
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3001-\u303f\u30fc\uff01-\uff5e]"
WRAP = regex.compile(rf"(?<={UNSPACED})[ \t]*+(?:\r\n|[\r\n])[ \t]*+(?={UNSPACED})")
LINE_END = regex.compile(r"\r\n|[\r\n\v\f\x1c-\x1e\x85\u2028\u2029]")
WINDOW = 2000  # characters that are split into lines at a time


def _lines(text: str) -> Iterator[str]:
    """Yields each line with its ending. One `splitlines` would hold the GIL for too long."""
    start = 0
    while start < len(text):
        pace()
        ending = LINE_END.search(text, start + WINDOW)
        end = ending.end() if ending else len(text)
        yield from text[start:end].splitlines(keepends=True)
        start = end


def is_separator(line: str) -> bool:
    """Whether the line is only a divider, such as "* * *"."""
    return bool(SEPARATOR.fullmatch(line.rstrip("\r\n")))


def without_separators(text: str) -> str:
    """Replaces each separator with a blank line. A text of one line, such as "#", is kept."""
    if len(list(islice(_lines(text), 2))) < 2 or not any(map(is_separator, _lines(text))):
        return text
    return "".join("\n\n" if is_separator(line) else line for line in _lines(text))


def unwrapped(text: str) -> str:
    """Removes line breaks inside Chinese or Japanese, where they would put a space in a word."""
    return WRAP.sub("", text)


def paragraphs(text: str) -> Iterator[str]:
    """Yields each paragraph as one line. Only a blank line ends a paragraph."""
    for is_blank, lines in groupby(_lines(unwrapped(text)), str.isspace):
        if not is_blank:
            yield " ".join("".join(lines).split())
