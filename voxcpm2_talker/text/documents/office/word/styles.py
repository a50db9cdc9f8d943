"""Finds a paragraph's or a run's properties, which it may inherit from a style."""

import regex
from lxml.etree import _Element as Element

from voxcpm2_talker.text.documents.office.word.package import Package, W, number, value

MAX_ANCESTORS = 20  # also ends a circle of styles
BODY_LEVEL = 9  # the outline level of ordinary text
OFF = (None, "0", "false", "off")
# Word stores a built-in style's name in English, whatever its id and the user's language.
HEADING_NAME = regex.compile(r"heading ?([1-9])")
CONTENTS_NAME = regex.compile(r"(?:toc|contents) ?(?:[1-9]|heading)|table of figures")


class Styles:
    def __init__(self, package: Package) -> None:
        styles = package.find_all("styles", f"{W}style")
        self._styles = {each.get(f"{W}styleId", ""): each for each in styles}
        self._inherited: dict[tuple[str | None, ...], str | None] = {}

    def of_paragraph(self, paragraph: Element, *path: str) -> str | None:
        own = value(paragraph, "pPr", *path)
        style = value(paragraph, "pPr", "pStyle")
        return self._of_style(style, "pPr", *path) if own is None else own

    def of_run(self, run: Element, paragraph_style: str | None, name: str) -> str | None:
        found = value(run, "rPr", name)
        if found is None:
            found = self._of_style(value(run, "rPr", "rStyle"), "rPr", name)
        return self._of_style(paragraph_style, "rPr", name) if found is None else found

    def name(self, style: str | None) -> str:
        return (self._of_style(style, "name") or style or "").lower()

    def heading_level(self, paragraph: Element) -> int | None:
        """Returns 0 for the title, 1 to 9 for a heading, and None for any other paragraph."""
        style = value(paragraph, "pPr", "pStyle")
        if self.name(style) == "title":
            return 0
        outline = self.of_paragraph(paragraph, "outlineLvl")
        if outline is not None:
            level = number(outline, BODY_LEVEL)
            return level + 1 if level < BODY_LEVEL else None
        names = (HEADING_NAME.fullmatch(self.name(each)) for each in self._lineage(style))
        return next((int(name[1]) for name in names if name), None)

    def _lineage(self, style: str | None) -> list[str]:
        lineage: list[str] = []
        while style and len(lineage) < MAX_ANCESTORS:
            lineage.append(style)
            style = value(self._styles.get(style), "basedOn")
        return lineage

    def _of_style(self, style: str | None, *path: str) -> str | None:
        key = (style, *path)
        if key not in self._inherited:
            values = (value(self._styles.get(each), *path) for each in self._lineage(style))
            self._inherited[key] = next((each for each in values if each is not None), None)
        return self._inherited[key]
