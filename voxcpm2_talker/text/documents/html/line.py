"""Collects the text of one block from the pieces that lie between its tags."""

from dataclasses import dataclass

import regex

from voxcpm2_talker.text import layout

INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u2060\ufeff\u2061\u2062\u2063\u2064"))
LETTER = regex.compile(r"\p{L}")
RECENT = 8  # characters


@dataclass
class Links:
    """What a block's links say about it."""

    is_local: bool = False  # whether one leads to a place in the same book or site
    has_other_words: bool = False


class Line:
    def __init__(self) -> None:
        self.links = Links()
        self.recent = ""  # the last few characters
        self.initial = ""  # a first letter that was set as a picture or in a box of its own
        self._pieces: list[str] = []
        self._is_blank = True
        self._owes_comma = False

    def write(self, text: str, is_linked: bool = False) -> None:
        is_blank = not text.strip()
        if not text or (is_blank and self._owes_comma):
            return
        if self._owes_comma:
            text = f", {text}"
            self._owes_comma = False
        self._pieces.append(text)
        self._is_blank &= is_blank
        self.recent = (self.recent + text[-RECENT:])[-RECENT:]
        self.links.has_other_words |= not is_linked and bool(LETTER.search(text))

    def begin_cell(self) -> None:
        """Puts a comma before the cell, once it turns out to have text."""
        self._owes_comma = not self._is_blank

    def text(self) -> str:
        return " ".join(layout.unwrapped("".join(self._pieces).translate(INVISIBLE)).split())
