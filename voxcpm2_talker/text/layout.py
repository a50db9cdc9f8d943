"""Lines and paragraphs, as people type them."""

from collections.abc import Iterator
from itertools import groupby

import regex

MARKS = r"*#~=_+^|•·§⁂❦\-\u2013\u2014"
# A lone "=" or "+" may be part of a sum.
SEPARATOR = regex.compile(
    rf"[ \t]*+(?:[*#~•§⁂❦][ \t]*+){{1,2}}+|[ \t]*+(?:[{MARKS}][ \t]*+){{3,}}+"
)
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3001-\u303f\u30fc\uff01-\uff5e]"
WRAP = regex.compile(rf"(?<={UNSPACED})[ \t]*+(?:\r\n|[\r\n])[ \t]*+(?={UNSPACED})")


def is_separator(line: str) -> bool:
    return bool(SEPARATOR.fullmatch(line.rstrip("\r\n")))


def without_separators(text: str) -> str:
    """Each ends a paragraph. A text of one line has none, so that "#" can be spoken."""
    lines = text.splitlines(keepends=True)
    if len(lines) < 2 or not any(map(is_separator, lines)):
        return text
    return "".join("\n\n" if is_separator(line) else line for line in lines)


def unwrapped(text: str) -> str:
    """A line break inside Chinese or Japanese would become a space inside a word."""
    return WRAP.sub("", text)


def paragraphs(text: str) -> Iterator[str]:
    """A single line break is taken for wrapping."""
    for is_blank, lines in groupby(unwrapped(text).splitlines(), lambda line: not line.strip()):
        if not is_blank:
            yield " ".join(" ".join(lines).split())
