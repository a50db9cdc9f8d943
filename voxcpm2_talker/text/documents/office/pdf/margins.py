"""Finds what stands around the text of the pages: running heads, page and line numbers."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import regex

from voxcpm2_talker.text.documents.document import Skipped
from voxcpm2_talker.text.documents.office.inline import UP, plain
from voxcpm2_talker.text.documents.office.pdf.lines import SAME_LINE, Line
from voxcpm2_talker.text.documents.plain import HEADING

MAX_ROWS = 3  # of a head or a foot
BODY = (0.2, 0.75)  # the part of a page's height that holds neither
APART = 1.35  # the gap between a head and the text, as a multiple of the line spacing
NEARBY = (-2, -1, 1, 2)  # left and right pages may have different heads
MIN_NUMBERED_LINES = 5
NUMERAL = r"(?:\d{1,5}|(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3}))"
PAGE_NUMBER = regex.compile(
    rf"[\p{{Pd}}\[( ]*+(?:(?i:page|p\.|seite|página|pagina|стр\.|第) ?)?{NUMERAL}"
    r"(?: ?(?:/|of|von|de|sur|di|из) ?\d{1,5})?[\p{Pd}\]) 页頁]*+"
)
DIGITS = regex.compile(r"\d+")
OUTER_NUMBER = regex.compile(r"^\d{1,5}\b|\b\d{1,5}$")
ENDED = regex.compile(r"\p{STerm}[\p{Pf}\"']?$")


class _Row(NamedTuple):
    """The lines on one baseline near the top or the foot of a page."""

    lines: list[Line]
    text: str
    y: float
    page: int

    def marks(self) -> Iterator[str | int]:
        """Yields what a running head shares with those of other pages."""
        if len(self.lines) > 1 or not HEADING.fullmatch(self.text):
            yield DIGITS.sub("#", self.text)
            yield from (int(each) - self.page for each in OUTER_NUMBER.findall(self.text))
        else:  # "Chapter 2" may well follow "Chapter 1" by a page
            yield self.text


def remove_margins(pages: list[list[Line]], size: float, skipped: list[list[Skipped]]) -> None:
    """Moves each page's heads and numbers to its list in `skipped`. `size` is the body's."""
    spacing = _line_spacing(pages, size)
    edges = [list(_edge_rows(lines, size, spacing)) for lines in pages]
    heads = [row for rows in edges for row in rows if _is_head(row, edges)]
    # A short chapter's head is never repeated, but stands where the others do.
    places = Counter(round(row.y) for row in heads)
    rows_at = Counter(round(line.y) for lines in pages for line in _one_a_row(lines))
    usual = {y for y, count in places.items() if count >= 3 and count > rows_at[y] / 2}
    found = {id(row) for row in heads}
    for lines, rows, listed in zip(pages, edges, skipped, strict=True):
        removed = set[int]()
        for row in rows:
            if id(row) in found or round(row.y) in usual:
                reason = "page number" if PAGE_NUMBER.fullmatch(row.text) else "running head"
                listed.append(Skipped(reason, row.text))
                removed.update(map(id, row.lines))
        lines[:] = [line for line in lines if id(line) not in removed]
        _remove_line_numbers(lines, listed)


def _is_head(row: _Row, edges: list[list[_Row]]) -> bool:
    if PAGE_NUMBER.fullmatch(row.text) or all(line.is_artifact for line in row.lines):
        return True
    nearby = (edges[row.page + step] for step in NEARBY if 0 <= row.page + step < len(edges))
    level = [other for rows in nearby for other in rows if abs(other.y - row.y) < 2]
    if ENDED.search(row.text):  # a sentence, such as a footnote, must recur as it is
        return not row.text[0].isdigit() and any(other.text == row.text for other in level)
    marks = set(row.marks())
    return any(marks.intersection(other.marks()) for other in level)


def _rows(lines: list[Line]) -> list[list[Line]]:
    rows: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: line.y):
        if rows and line.y - rows[-1][0].y < SAME_LINE * line.size:
            rows[-1].append(line)
        else:
            rows.append([line])
    return rows


def _one_a_row(lines: list[Line]) -> list[Line]:
    return [row[0] for row in _rows(lines)]


def _line_spacing(pages: list[list[Line]], size: float) -> float:
    steps = Counter(
        round(below.y - above.y)
        for lines in pages
        for above, below in pairwise(lines)
        if above.size == below.size == size < below.y - above.y < 3 * size
    )
    return max(steps, key=steps.__getitem__, default=1.2 * size)


def _edge_rows(lines: list[Line], size: float, spacing: float) -> Iterator[_Row]:
    """Yields the first and last rows that a gap, a smaller font or a tag sets apart."""
    rows = _rows(lines)
    chosen: dict[int, list[Line]] = {}
    for inward in (rows, rows[::-1]):
        for count, row in enumerate(inward[:MAX_ROWS], 1):
            is_tagged = all(line.is_artifact for line in row)
            if not is_tagged and (row[0].text[0] == UP or max(x.size for x in row) > 1.25 * size):
                break  # a footnote or a heading
            if BODY[0] < row[0].depth < BODY[1]:
                break
            gap = abs(inward[count][0].y - row[0].y) if count < len(inward) else None
            is_lone_number = count == 1 and inward is not rows and _is_centred_number(row, lines)
            if is_tagged or is_lone_number or gap is None or gap > min(APART * spacing, 2.5 * size):
                if gap is not None or count == 1:
                    chosen.update((id(each), each) for each in inward[:count])
                if not (is_tagged or row[0].size < size or is_lone_number):
                    break
    for row in chosen.values():
        text = plain(" ".join(line.text for line in sorted(row, key=lambda line: line.left)))
        yield _Row(row, text, row[0].y, row[0].page)


def _is_centred_number(row: list[Line], lines: list[Line]) -> bool:
    is_number = len(row) == 1 and PAGE_NUMBER.fullmatch(row[0].text)
    return bool(is_number) and row[0].left > min(line.left for line in lines) + 8 * row[0].size


def _remove_line_numbers(lines: list[Line], skipped: list[Skipped]) -> None:
    """Removes numbers that count up evenly to the left of all text, as in a manuscript."""
    words = [line for line in lines if not line.text.isdecimal()]
    margin = min((line.left for line in words), default=0)
    numbers = [x for x in lines if x.text.isdecimal() and len(x.text) < 6 and x.right < margin]
    steps = Counter[int]()
    for one, other in pairwise(sorted(numbers, key=lambda line: line.y)):
        steps[int(other.text) - int(one.text)] += 1
    is_whole_page = len(numbers) * min(steps, default=0) >= 0.8 * len(_rows(words))
    if len(numbers) >= MIN_NUMBERED_LINES and set(steps) in ({1}, {5}) and is_whole_page:
        skipped.append(Skipped("line numbers", " ".join(line.text for line in numbers)))
        removed = set(map(id, numbers))
        lines[:] = [line for line in lines if id(line) not in removed]
