"""Groups lines into paragraphs, headings and items, also across columns and pages."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import regex

from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.document import UNSPACED, Block, Skipped
from voxcpm2_talker.text.documents.office.inline import RAISED, prose
from voxcpm2_talker.text.documents.office.pdf.hyphens import HYPHENS, Hyphens
from voxcpm2_talker.text.documents.office.pdf.lines import Line
from voxcpm2_talker.text.documents.office.pdf.order import BULLETS
from voxcpm2_talker.text.documents.plain import HEADING

LARGE = 1.12  # a heading's font, as a multiple of the body's
PARAGRAPH_GAP = 1.2  # as a multiple of the line spacing
INDENT = 0.7  # ems
NEIGHBOURS = 5  # lines on each side, which show where the margins are
MAX_HEADING_CHARACTERS = 200
BULLET = regex.compile(rf"[{BULLETS}] ")
NUMBERED = regex.compile(r"\(?(?:\d{1,3}|[a-z])[.)] |\[\d{1,3}\] |[*\u2013-] ")
ENDED = regex.compile(r"[\p{STerm}:\u2026][\p{Pe}\p{Pf}\"']*$")
LETTER = regex.compile(r"\p{L}")


def read_blocks(
    lines: list[Line], size: float, hyphens: Hyphens, skipped: list[list[Skipped]]
) -> list[Block]:
    """Returns the blocks of all pages' lines. A larger heading has a lower level."""
    blocks: list[Block] = []
    for group in _Paragraphs(lines, size):
        first = group[0]
        text = hyphens.join(line.text for line in group)
        bullet = BULLET.match(text)
        text = prose(text[bullet.end() :] if bullet else text, skipped[first.page])
        block = Block(text, chapter=first.chapter)
        if layout.is_separator(text):
            block = Block("", "rule")
        elif not text:
            continue
        elif _is_heading(group, text, size):
            block.kind = "heading"
            block.level = _level(first, text, size)
        elif bullet or first.is_row or NUMBERED.match(text):
            block.kind = "item"
        if blocks and _is_title_of(blocks[-1], block):
            blocks[-1].text = f"{blocks[-1].as_sentence()} {block.text}"
            blocks[-1].level = min(blocks[-1].level, block.level)
            blocks[-1].chapter = blocks[-1].chapter or block.chapter
        else:
            blocks.append(block)
    levels = sorted({block.level for block in blocks if block.kind == "heading"})
    ranks = {level: rank for rank, level in enumerate(levels, 1)}
    for block in blocks:
        block.level = ranks[block.level] if block.kind == "heading" else 0
    return blocks


def _is_heading(group: list[Line], text: str, size: float) -> bool:
    first = group[0]
    if len(text) > MAX_HEADING_CHARACTERS or first.is_row:
        return False
    if first.size > LARGE * size or HEADING.fullmatch(text):
        return True
    is_bold = all(line.is_bold for line in group) and first.size >= size
    is_title = len(group) <= 2 and bool(LETTER.search(text)) and not ENDED.search(text)
    return is_title and (is_bold or first.chapter is not None)


def _level(line: Line, text: str, size: float) -> int:
    """Returns a number that is lower for a larger font. "Chapter 4" outranks a bold line."""
    return -2 * round(max(line.size, size)) - bool(HEADING.fullmatch(text))


def _is_title_of(number: Block, title: Block) -> bool:
    """Whether the two are "Chapter 4" and, in a font that is no smaller, its title."""
    if not (number.kind == title.kind == "heading") or (number.chapter and title.chapter):
        return False
    is_number = len(number.text.split()) <= 2 and HEADING.fullmatch(number.text)
    return bool(is_number) and title.level <= number.level + 1 and not HEADING.fullmatch(title.text)


class _Paragraphs:
    def __init__(self, lines: list[Line], size: float) -> None:
        self._lines = lines
        self._size = size
        steps = Counter(
            (above.size, round((below.y - above.y) / above.size, 1))
            for above, below in pairwise(lines)
            if _is_below(above, below) and above.size == below.size and not _has_ended(above)
        )
        self._spacing = {font: step for (font, step), _ in reversed(steps.most_common())}
        widths = [line.right - line.left for line in lines if not _has_ended(line)]
        self._width = median(widths or [0])

    def __iter__(self) -> Iterator[list[Line]]:
        start = 0
        for index in range(1, len(self._lines)):
            if self._starts_block(index, is_second=index == start + 1):
                yield self._lines[start:index]
                start = index
        if self._lines:
            yield self._lines[start:]

    def _starts_block(self, index: int, is_second: bool) -> bool:
        last, line = self._lines[index - 1 : index + 1]
        if line.chapter is not None or abs(line.size - last.size) > 0.08 * last.size:
            return True
        is_lower = line.text[0].islower() and not NUMBERED.match(line.text)
        if is_lower and last.text[-1] in HYPHENS:
            return False
        if line.is_row or (last.is_row and not is_lower) or BULLET.match(line.text):
            return True
        if layout.is_separator(line.text) or layout.is_separator(last.text):
            return True
        has_ended = _has_ended(last)
        is_below = _is_below(last, line)
        if is_below and self._has_gap(last, line):
            return True
        if is_lower:  # an item's bullet may be a drawing
            is_few_words = last.right - last.left < self._width / 4 and last.text[-1].isalnum()
            return is_below and is_few_words and self._is_short(index - 1)
        if is_second and (last.is_bold > line.is_bold or HEADING.fullmatch(last.text)):
            return True
        if last.size > LARGE * self._size:  # a heading's lines are broken at will
            return not is_below
        if self._is_short(index - 1) or (has_ended and not is_below):
            return True
        is_hanging = is_second and bool(BULLET.match(last.text) or NUMBERED.match(last.text))
        is_indented = line.left > last.left + INDENT * line.size and not is_hanging
        follows_indent = is_second and last.left > self._margins(index)[0] + INDENT * line.size
        is_also_indented = follows_indent and abs(line.left - last.left) < 1
        return has_ended and (is_indented or is_also_indented or bool(NUMBERED.match(line.text)))

    def _has_gap(self, last: Line, line: Line) -> bool:
        usual = self._spacing.get(self._size, 1.2)
        spacing = min(self._spacing.get(last.size, usual), max(usual, 1.5), 2.5)
        return (line.y - last.y) / last.size > PARAGRAPH_GAP * spacing

    def _margins(self, index: int) -> tuple[float, float]:
        line = self._lines[index]
        near = self._lines[max(0, index - NEIGHBOURS) : index + NEIGHBOURS + 1]
        column = [line]
        column += [
            x for x in near if x.page == line.page and _overlaps(x, line) and x.size == line.size
        ]
        return min(x.left for x in column), max(x.right for x in column)

    def _is_short(self, index: int) -> bool:
        """Whether the next line's first word would have fitted on this one."""
        line, following = self._lines[index : index + 2]
        left, right = self._margins(index)
        word = 2 if UNSPACED.match(following.text) else len(following.text.partition(" ")[0]) + 2
        needed = word * (following.right - following.left) / len(following.text)
        room = max(right, left + 0.8 * self._width) - line.right
        return room > needed + (0 if _has_ended(line) else 3 * line.size)


def _overlaps(one: Line, other: Line) -> bool:
    return one.left < other.right and other.left < one.right


def _is_below(above: Line, below: Line) -> bool:
    return above.page == below.page and below.y > above.y


def _has_ended(line: Line) -> bool:
    return bool(ENDED.search(RAISED.sub("", line.text)[-20:]))
