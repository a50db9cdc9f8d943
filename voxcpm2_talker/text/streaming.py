"""Finds where sentences or clauses end, in a text that arrives a few characters at a time.

The boundaries are those of vllm-omni's WebSocket, whose clients count on them, less those after a
title, a list's number or a German ordinal.
"""

from typing import Literal

import regex

from voxcpm2_talker.text import tags
from voxcpm2_talker.text.sentences import LIST_NUMBER, TITLES

Granularity = Literal["none", "sentence", "clause"]

# Latin marks end something only before white space, which keeps "3.5" and "1,000" whole.
LATIN = {"sentence": "!?", "clause": "!?,;"}
OTHERS = {"sentence": "\u3002\uff01\uff1f\u2026\u0964\u0965\u061f"}
OTHERS["clause"] = OTHERS["sentence"] + "\uff0c\uff1b\u060c\u061b"
CLOSERS = "\"')]}\u201d\u2019\u00bb\u300f\u300d\uff09\u3011"
TRAILING = "." + LATIN["clause"] + OTHERS["clause"] + CLOSERS  # they stay with what they follow
ABBREVIATIONS = "a.m al approx co dept dr e.g etc fig i.e inc jr ltd mr mrs ms mt no p.m prof sr st"
ABBREVIATIONS += " u.k u.s vs"
SHORT_FORM = r"(?<![\w.])(?:\p{L}|\.*\L<abbreviations>\.*)"  # a lone letter is an initial
ORDINAL = r"\b(?:[aiu]m|[vz][ou]m|zur|de[mnrs]|die|das) [0-9]{1,2}"
KEEPS_ON = rf"(?-i:\b\L<titles>)|{LIST_NUMBER}|{ORDINAL}"
# No abbreviation has seven characters.
FULL_STOP = rf"(?=\.)(?:(?<=[\w.]{{7}})|(?<!{SHORT_FORM}))(?<!{KEEPS_ON})\."


def _endings(granularity: str) -> regex.Pattern[str]:
    """Compiles the endings. One counts once a character follows, since that may be a closer."""
    rest = f"[{regex.escape(TRAILING)}]*+(*SKIP)"
    latin = f"(?:{FULL_STOP}|[{LATIN[granularity]}])"
    others = f"[{OTHERS[granularity]}]"
    pattern = rf"(?is){latin}{rest}(?=\s)|{others}{rest}(?=.)"
    return regex.compile(pattern, abbreviations=ABBREVIATIONS.split(), titles=TITLES.split())


ENDINGS = {granularity: _endings(granularity) for granularity in LATIN}
UNCUT = regex.compile("|".join(kind.pattern for kind in tags.UNCUT))
SENTENCE_TAG = regex.compile(r"(?i)</[ps]\s*>")
CONTEXT = 100  # characters before a new one that can decide whether it is an ending


class Splitter:
    """Splits a stream of text into sentences or clauses, or with "none" keeps it whole."""

    def __init__(self, granularity: Granularity) -> None:
        self._earlier: list[str] = []  # in parts, or each feed would copy all that is held
        self._recent = ""
        self._masked = ""  # `_recent`, with its markup hidden
        self._half_tag = ""  # which follows `_recent`
        self._endings = ENDINGS.get(granularity)

    def feed(self, text: str) -> list[str]:
        """Returns the sentences or clauses that this text completes. None ends inside a tag."""
        if self._endings is None:
            self._earlier.append(text)
            return []
        text = self._half_tag + text
        whole = tags.whole_length(text)
        self._half_tag = text[whole:]
        searched = len(self._masked.rstrip(TRAILING))
        masked = self._masked + UNCUT.sub(_masked, text[:whole])
        text = self._recent + text[:whole]
        units = []
        start = 0
        for ending in self._endings.finditer(masked, searched):
            units.append("".join([*self._earlier, text[start : ending.end()]]).strip())
            self._earlier = []
            start = ending.end()
        edge = max(start, len(text) - CONTEXT)
        self._earlier += filter(None, [text[start:edge]])
        self._recent = text[edge:]
        self._masked = masked[edge:]
        return list(filter(None, units))

    def flush(self) -> list[str]:
        rest = self.take_held().strip()
        return [rest] if rest else []

    def take_held(self) -> str:
        """Removes and returns the text that has no ending yet."""
        held = "".join([*self._earlier, self._recent, self._half_tag])
        self._earlier = []
        self._recent = self._masked = self._half_tag = ""
        return held


def _masked(markup: regex.Match[str]) -> str:
    """Hides markup. A closing tag stays with its sentence, and `</s>` or `</p>` ends one."""
    if SENTENCE_TAG.fullmatch(markup[0]):
        return "\u3002".ljust(len(markup[0]), ")")
    return (")" if markup[0].startswith("</") else "_") * len(markup[0])
