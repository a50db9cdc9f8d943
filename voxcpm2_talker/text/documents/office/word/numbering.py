"""Counts out the labels of numbered lists and headings, which a Word file does not store."""

from collections import defaultdict
from string import ascii_lowercase

import regex
from lxml.etree import _Element as Element

from voxcpm2_talker.text.documents.office.word.package import Package, W, number, value

LEVELS = 9
MAX_PATTERN_CHARACTERS = 100
PLACEHOLDER = regex.compile(r"%([1-9])")


class Numbering:
    def __init__(self, package: Package) -> None:
        definitions = {
            each.get(f"{W}abstractNumId", ""): _levels(each, f"{W}lvl")
            for each in package.find_all("numbering", f"{W}abstractNum")
        }
        counts = defaultdict[str, dict[int, int]](dict)
        self._levels: dict[str, dict[int, Element]] = {}
        self._counts: dict[str, dict[int, int]] = {}  # lists of one definition count together
        self._restarts: dict[tuple[str, int], int] = {}
        for each in package.find_all("numbering", f"{W}num"):
            name = each.get(f"{W}numId", "")
            definition = value(each, "abstractNumId") or ""
            overrides = _levels(each, f"{W}lvlOverride/{W}lvl")
            self._levels[name] = definitions.get(definition, {}) | overrides
            self._counts[name] = counts[definition]
            for level, override in _levels(each, f"{W}lvlOverride").items():
                start = value(override, "startOverride")
                if start is not None:
                    self._restarts[name, level] = number(start, 1)

    def next_label(self, name: str, level: int) -> str:
        """Counts an item of the list `name`, and returns its label, or "" for a bullet."""
        levels = self._levels.get(name, {})
        if level not in levels:
            return ""
        counts = self._counts[name]
        following = counts[level] + 1 if level in counts else _start(levels[level])
        counts[level] = self._restarts.pop((name, level), following)
        for deeper in range(level + 1, LEVELS):
            counts.pop(deeper, None)
        if value(levels[level], "numFmt") == "bullet":
            return ""

        def filled(placeholder: regex.Match[str]) -> str:
            index = int(placeholder[1]) - 1
            count = counts.get(index, _start(levels.get(index)))
            return _written(count, value(levels.get(index), "numFmt"))

        pattern = value(levels[level], "lvlText") or ""
        return PLACEHOLDER.sub(filled, pattern[:MAX_PATTERN_CHARACTERS])


def _levels(parent: Element, path: str) -> dict[int, Element]:
    return {number(each.get(f"{W}ilvl"), 0): each for each in parent.iterfind(path)}


def _start(level: Element | None) -> int:
    return number(value(level, "start"), 1)


def _written(count: int, form: str | None) -> str:
    """Returns letters as letters. Any other numeral, such as "IV", is safer to speak as digits."""
    if form in ("lowerLetter", "upperLetter") and 0 < count <= len(ascii_lowercase):
        letter = ascii_lowercase[count - 1]
        return letter.upper() if form == "upperLetter" else letter
    return "" if form in ("none", "bullet") else str(count)
