"""Joins lines, and tells a hyphen that breaks a word from one that belongs to it."""

from collections.abc import Iterable

import regex

from voxcpm2_talker.text.documents.office.inline import plain

HYPHENS = "-\u2010\u00ad"
WORD = regex.compile(r"[\p{L}\p{M}]++(?:-[\p{L}\p{M}]++)*+")
BROKEN = regex.compile(rf"(?r)[\p{{L}}\p{{M}}-]*[\p{{L}}\p{{M}}][{HYPHENS}]$")
RUNS_ON = regex.compile(r"\S[\p{Pd}/]$")
LONGEST_WORD = 80
CONJUNCTIONS = {"and", "or", "und", "oder", "bzw"}  # as in "pre- and post-war"
HYPHENATED = {"self", "well", "half", "ill", "non", "quasi", "twenty", "thirty", "forty", "fifty"}
HYPHENATED |= {"sixty", "seventy", "eighty", "ninety"}
ENDINGS = {"ish", "ness", "sense", "way", "teen"}  # "selfish" has no hyphen
MIN_HALF = 3  # letters; shorter words, such as "in", are also syllables


class Hyphens:
    """Decides by how the rest of the document spells a word, so it needs no dictionary."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._words = set[str]()
        is_continued = False
        for line in lines:
            words = WORD.findall(_folded(line))
            is_broken = line[-1] in HYPHENS
            self._words.update(words[is_continued : len(words) - is_broken])
            is_continued = is_broken
        self._words.update([part for word in self._words for part in word.split("-")])

    def join(self, lines: Iterable[str]) -> str:
        """Returns the lines as one text, with a line break wherever a space may belong."""
        parts: list[str] = []
        for line in lines:
            if parts:
                parts[-1] = self._before(parts[-1], line)
            parts.append(line)
        return "".join(parts)

    def _before(self, line: str, following: str) -> str:
        broken = BROKEN.search(line[-LONGEST_WORD:]) if line[-1] in HYPHENS else None
        rest = WORD.match(following)
        if not broken or not rest:
            return line if RUNS_ON.search(line[-2:]) else f"{line}\n"
        start = broken[0][:-1]
        if rest[0] in CONJUNCTIONS and _folded(start + rest[0]) not in self._words:
            return f"{line}\n"
        is_kept = line[-1] != "\u00ad" and self._has_hyphen(start, rest[0])
        return line[:-1] + "-" * is_kept

    def _has_hyphen(self, start: str, rest: str) -> bool:
        before = _folded(start).rpartition("-")[2]
        after = _folded(rest).partition("-")[0]
        if _folded(f"{start}-{rest}") in self._words:
            return True
        if before + after in self._words:
            return False
        if rest[0].isupper() != start.isupper() or len(before) == 1:
            return True
        if before in HYPHENATED:
            return after not in ENDINGS
        if "-" in start + rest:  # typesetters break a compound only at its hyphens
            return True
        return all(len(half) >= MIN_HALF and half in self._words for half in (before, after))


def _folded(text: str) -> str:
    return plain(text).replace("\u2010", "-").lower()
