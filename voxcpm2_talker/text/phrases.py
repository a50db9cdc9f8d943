"""The places at which a text that is still being written can be cut, whatever comes next."""

import regex

from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.text import tags
from voxcpm2_talker.text.cutting import SYLLABLE
from voxcpm2_talker.text.streaming import ENDINGS

MAX_STYLE_CHARACTERS = 1000  # past these, an open bracket holds nothing back
TAG = regex.compile(rf"{tags.BREAK.pattern}|{tags.CARTESIA.pattern}")
ASIDE = regex.compile(r"\([^()]{0,200}\)")
BLANK_LINE = regex.compile(r"(?<=\S)(?=[^\S\n]*\n[^\S\n]*\n)")
WORD_END = regex.compile(rf"(?<=\S)(?=\s)|(?<={SYLLABLE.pattern})(?=\p{{Han}})")


def settled_length(text: str, is_start: bool) -> int:
    """Up to where a tag, a phoneme or the text's style has begun and not ended."""
    bare = TAG.sub("", text) if is_start and len(text) < MAX_STYLE_CHARACTERS else ""
    if bare.strip() and (style := tags.STYLE.match(bare, partial=True)) and style.partial:
        return 0
    near_end = max(0, len(text) - tags.MAX_TAG_CHARACTERS)
    found = (kind.finditer(text, near_end, partial=True) for kind in (TAG, tags.CODE))
    return min((m.start() for each in found for m in each if m.partial), default=len(text))


def is_only_a_style(text: str) -> bool:
    """Or only the start of one."""
    style = tags.STYLE.match(text, partial=True) if len(text) < MAX_STYLE_CHARACTERS else None
    return style is not None and not has_speech(text[style.end() :])


class Boundaries:
    """Each lies just past its last character, and none inside a tag, a phoneme or an aside."""

    def __init__(self, text: str, is_start: bool) -> None:
        self._breaks = [tag.end() for tag in tags.BREAK.finditer(text)]
        masked = TAG.sub(lambda tag: " ".ljust(len(tag[0]), "_"), text)
        if is_start and (style := tags.STYLE.match(masked)):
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
