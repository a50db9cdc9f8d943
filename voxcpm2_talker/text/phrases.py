"""Finds where a text that is still being written can be cut, whatever comes next."""

import regex

from voxcpm2_talker.text import tags
from voxcpm2_talker.text.cutting import SYLLABLE
from voxcpm2_talker.text.streaming import ENDINGS, SENTENCE_TAG, UNCUT
from voxcpm2_talker.text.style import BRACKET, GAP, split_style

MAX_STYLE_CHARACTERS = 1000  # past these, an open bracket holds nothing back
MAX_CODE_CHARACTERS = 100
ENDING_TAG = regex.compile(rf"{tags.BREAK.pattern}|{SENTENCE_TAG.pattern}")
OPENING_TAGS = regex.compile(rf"(?:\s*+(?:{tags.MARKUP.pattern}))*+")
ASIDE = regex.compile(r"\([^()]{0,200}\)")
BLANK_LINE = regex.compile(r"(?<=\S)(?=[^\S\n]*\n[^\S\n]*\n)")
WORD_END = regex.compile(rf"(?<=\S)(?=\s)|(?<={SYLLABLE.pattern})(?=\p{{Han}})")


def settled_length(text: str, is_start: bool) -> int:
    """Returns how much of the text can be spoken without cutting a tag, a phoneme or a style."""
    codes = tags.CODE.finditer(text, max(0, len(text) - MAX_CODE_CHARACTERS), partial=True)
    end = min([tags.whole_length(text), *(code.start() for code in codes if code.partial)])
    if is_start and end < MAX_STYLE_CHARACTERS and _awaits_text(tags.MARKUP.sub("", text[:end])):
        return 0
    return end


def _awaits_text(text: str) -> bool:
    """Whether the text is an open bracket, or a closed one that reads like a style.

    One that cannot be a style before a space, such as "(Please wait.)", is not held back.
    """
    if not text.strip() or not is_style_undecided(text):
        return False
    return not BRACKET.match(text) or bool(split_style(text, allow_space=True)[0])


def is_style_undecided(text: str) -> bool:
    """Whether the characters still to come decide if the text opens with `(style)text`."""
    bracket = BRACKET.match(text, partial=True) if len(text) < MAX_STYLE_CHARACTERS else None
    if bracket is None:
        return False
    rest = text[bracket.end() :]
    return bracket.partial or (bool(GAP.fullmatch(rest)) and not rest[-1:].isspace())


class Boundaries:
    """The offsets just past a text's units. None lies inside a tag, a phoneme or an aside."""

    def __init__(self, text: str, is_start: bool) -> None:
        self._breaks = [
            markup.end() for markup in UNCUT.finditer(text) if ENDING_TAG.fullmatch(markup[0])
        ]
        masked = UNCUT.sub(_masked_markup, text)
        start = opening.end() if is_start and (opening := OPENING_TAGS.match(text)) else 0
        if is_start and (style := BRACKET.match(masked, start)):
            masked = masked[:start] + _masked(style) + masked[style.end() :]
        self._text = ASIDE.sub(_masked, tags.CODE.sub(_masked, masked))

    def sentences(self) -> list[int]:
        ends = self._ends(ENDINGS["sentence"]) + self._ends(BLANK_LINE)
        return sorted({*ends, *self._breaks})

    def clauses(self) -> list[int]:
        return self._ends(ENDINGS["clause"])

    def words(self) -> list[int]:
        return self._ends(WORD_END)

    def _ends(self, pattern: regex.Pattern[str]) -> list[int]:
        return [match.end() for match in pattern.finditer(self._text)]


def _masked_markup(markup: regex.Match[str]) -> str:
    """Hides markup. A tag also ends the word before it, while an entity is part of a word."""
    return ("_" if markup[0].startswith("&") else " ").ljust(len(markup[0]), "_")


def _masked(match: regex.Match[str]) -> str:
    return "_" * len(match[0])
