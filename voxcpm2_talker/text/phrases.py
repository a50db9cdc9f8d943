"""Finds where a text that is still being written can be cut, whatever comes next."""

import regex

from voxcpm2_talker.text import tags
from voxcpm2_talker.text.cutting import SYLLABLE
from voxcpm2_talker.text.streaming import ENDINGS
from voxcpm2_talker.text.style import BRACKET, GAP, split_style

MAX_STYLE_CHARACTERS = 1000  # past these, an open bracket holds nothing back
TAG = regex.compile(rf"{tags.BREAK.pattern}|{tags.CARTESIA.pattern}")
ASIDE = regex.compile(r"\([^()]{0,200}\)")
BLANK_LINE = regex.compile(r"(?<=\S)(?=[^\S\n]*\n[^\S\n]*\n)")
WORD_END = regex.compile(rf"(?<=\S)(?=\s)|(?<={SYLLABLE.pattern})(?=\p{{Han}})")


def settled_length(text: str, is_start: bool) -> int:
    """Returns how much of the text can be spoken without cutting a tag, a phoneme or a style."""
    near_end = max(0, len(text) - tags.MAX_TAG_CHARACTERS)
    found = (kind.finditer(text, near_end, partial=True) for kind in (TAG, tags.CODE))
    end = min((m.start() for each in found for m in each if m.partial), default=len(text))
    if is_start and end < MAX_STYLE_CHARACTERS and _awaits_text(TAG.sub("", text[:end])):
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
        self._breaks = [tag.end() for tag in tags.BREAK.finditer(text)]
        masked = TAG.sub(lambda tag: " ".ljust(len(tag[0]), "_"), text)
        if is_start and (style := BRACKET.match(masked)):
            masked = _masked(style) + masked[style.end() :]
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


def _masked(match: regex.Match[str]) -> str:
    return "_" * len(match[0])
