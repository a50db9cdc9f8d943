"""Gathers the characters that PDFium finds on a page into lines."""

import ctypes
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import regex
from pypdfium2 import PdfTextPage, raw

from voxcpm2_talker.text.documents.document import UNSPACED
from voxcpm2_talker.text.documents.office.inline import DOWN, UP

# Distances are in ems, that is, multiples of the font size.
SAME_LINE = 0.6  # between two baselines
WIDE_GAP = 0.9  # more than a space: between columns or cells
RISE = 0.15  # of a superscript's baseline
INITIAL = 1.9  # the size of a drop cap
BOLD = regex.compile(rb"(?i)bold|black|heavy|demi|-medi|cmbx|sfbx")
CONTROL = regex.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x9f\ufffe\uffff]")
# TeX's older fonts draw an accent, and then its letter under it.
ACCENTS = dict(
    zip("\u00a8\u00b4\u02c6\u02dc\u02c7\u00b8", "\u0308\u0301\u0302\u0303\u030c\u0327", strict=True)
)
ACCENTED = regex.compile(
    r"([\u00a8\u02c6\u02dc\u02c7\u00b8]|\u00b4(?=[aeiouAEIOU\u0131]))(\p{Latin})"
)
VERTICAL = 3  # the quarter turns of a line that runs down the page
LINE_END_HYPHEN = 2  # PDFium's code for it


@dataclass(slots=True)
class Line:
    """Text on one baseline, in points. `y` grows down the page, whichever way that is turned."""

    text: str
    left: float
    right: float
    y: float
    size: float
    is_bold: bool
    page: int  # from 0
    depth: float  # 0 at the top of the page, and 1 at its foot
    is_artifact: bool = False  # a tagged PDF says that it is no part of the content
    is_row: bool = False  # of a table
    chapter: str | None = None


class _Font(NamedTuple):
    size: float
    turns: int | None  # quarter turns anticlockwise, or None for slanted text
    is_bold: bool
    is_artifact: bool


class _Glyph(NamedTuple):
    text: str
    space: str  # before it: "", " ", or "\n" where PDFium sees a new line
    left: float
    right: float
    y: float
    font: _Font


def read_lines(page: PdfTextPage, index: int) -> tuple[list[Line], str]:
    """Returns the page's lines, cut at wide gaps, and the text that runs across them."""
    glyphs = list(_glyphs(page))
    counts = Counter(glyph.font.turns for glyph in glyphs)
    turns = max(counts, key=counts.__getitem__, default=0)
    stacked = _stacked(glyphs)
    is_vertical = len(stacked) > len(glyphs) / 2
    if is_vertical:
        glyphs = _as_horizontal(glyphs, stacked)
        turns = VERTICAL
    across = "".join(each.space + each.text for each in glyphs if each.font.turns != turns)
    runs = list(_runs([glyph for glyph in glyphs if glyph.font.turns == turns]))
    if is_vertical:  # PDFium may have sorted the columns from left to right
        runs.sort(key=lambda run: (round(run[0].y), run[0].left))
    left, bottom, right, top = page.page.get_bbox()
    edges = {1: (left, right), 2: (bottom, top), 3: (-right, -left)}.get(
        turns or 0, (-top, -bottom)
    )
    return [_line(run, index, edges) for run in runs], _valid(across)


def usual_size(lines: Iterable[Line]) -> float:
    """Returns the font size of most characters."""
    sizes = Counter[float]()
    for line in lines:
        sizes[line.size] += len(line.text)
    return max(sizes, key=sizes.__getitem__, default=1)


def _glyphs(page: PdfTextPage) -> Iterator[_Glyph]:
    handle = page.raw
    fonts: dict[bytes, _Font] = {}  # by the address of the text object
    box = raw.FS_RECTF()
    x = ctypes.c_double()
    y = ctypes.c_double()
    space = ""
    for index in range(page.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        text = "-" if code == LINE_END_HYPHEN else chr(code) if code < 0x110000 else "\ufffd"
        if text in " \t\r\n\u00a0":
            space = space or ("\n" if text in "\r\n" else " ")
            continue
        source = raw.FPDFText_GetTextObject(handle, index)
        font = fonts.get(bytes(source))
        if font is None:
            font = fonts[bytes(source)] = _font(page, index)
        raw.FPDFText_GetLooseCharBox(handle, index, box)
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        match font.turns:
            case 1:
                place = box.bottom, box.top, x.value
            case 2:
                place = -box.right, -box.left, y.value
            case 3:
                place = -box.top, -box.bottom, -x.value
            case _:
                place = box.left, box.right, -y.value
        text = "\ufffd" if not text.isprintable() and CONTROL.match(text) else text
        yield _Glyph(text, space, *place, font)
        space = ""


def _font(page: PdfTextPage, index: int) -> _Font:
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(page.raw, index, matrix)
    scale = abs(matrix.a * matrix.d - matrix.b * matrix.c) / (math.hypot(matrix.a, matrix.b) or 1)
    size = abs(raw.FPDFText_GetFontSize(page.raw, index)) * scale
    angle = math.atan2(matrix.b, matrix.a) / (math.pi / 2)
    is_square = math.isfinite(angle) and abs(angle - round(angle)) < 0.1
    name = ctypes.create_string_buffer(128)
    raw.FPDFText_GetFontInfo(page.raw, index, name, len(name), None)
    return _Font(
        size=max(1, round(size, 1)),
        turns=round(angle) % 4 if is_square else None,
        is_bold=bool(BOLD.search(name.value)),
        is_artifact=_is_artifact(page, index),
    )


def _is_artifact(page: PdfTextPage, index: int) -> bool:
    source = raw.FPDFText_GetTextObject(page.raw, index)
    for each in range(raw.FPDFPageObj_CountMarks(source)):
        name = (ctypes.c_ushort * 16)()
        mark = raw.FPDFPageObj_GetMark(source, each)
        raw.FPDFPageObjMark_GetName(mark, name, ctypes.sizeof(name), ctypes.c_ulong())
        if bytes(name).startswith("Artifact".encode("utf-16-le")):
            return True
    return False


def _stacked(glyphs: list[_Glyph]) -> list[_Glyph]:
    """Returns the Chinese and Japanese characters that stand right above the next one."""
    return [
        one
        for one, other in pairwise(glyphs)
        if abs(one.left - other.left) < one.font.size / 2 < other.y - one.y < 1.5 * one.font.size
        and UNSPACED.match(one.text)
    ]


def _as_horizontal(glyphs: list[_Glyph], stacked: list[_Glyph]) -> list[_Glyph]:
    """Turns vertical writing into lines. What is above or below its columns stays as it is."""
    size = min(each.font.size for each in stacked)
    top = min(each.y for each in stacked) - 1.2 * size
    bottom = max(each.y for each in stacked) + 2.5 * size

    def turned(glyph: _Glyph) -> _Glyph:
        font = glyph.font._replace(turns=VERTICAL)
        middle = (glyph.left + glyph.right) / 2
        return _Glyph(glyph.text, "", glyph.y - font.size, glyph.y, -middle, font)

    return [turned(x) if x.font.turns == 0 and top < x.y < bottom else x for x in glyphs]


def _runs(glyphs: list[_Glyph]) -> Iterator[list[_Glyph]]:
    run: list[_Glyph] = []
    left = right = 0.0  # of the run, which in Arabic or Hebrew grows to the left
    for glyph in glyphs:
        if run:
            last = run[-1]
            size = max(last.font.size, glyph.font.size)
            if (
                abs(glyph.y - last.y) > SAME_LINE * size
                or max(glyph.left - right, left - glyph.right) > WIDE_GAP * size
                or (len(run) == 1 and last.font.size > INITIAL * glyph.font.size)
            ):
                yield run
                run = []
        left = min(left, glyph.left) if run else glyph.left
        right = max(right, glyph.right) if run else glyph.right
        run.append(glyph)
    if run:
        yield run


def _line(run: list[_Glyph], page: int, edges: tuple[float, float]) -> Line:
    sizes = Counter(glyph.font.size for glyph in run)
    # A short word may have fewer characters than its superscript.
    size = max(sizes) if len(run) < 8 else max(sizes, key=sizes.__getitem__)
    y = next(glyph.y for glyph in run if glyph.font.size == size)
    text: list[str] = []
    is_up = False
    right = run[0].left
    for glyph in run:
        is_raised = glyph.font.size < 0.9 * size and y - glyph.y > RISE * size
        # PDFium takes a step up or down for a new line, even within a word.
        is_apart = glyph.space == " " or (glyph.space and abs(glyph.left - right) > 0.15 * size)
        if is_up and not is_raised:
            text.append(DOWN)
        if is_apart and text:
            text.append(" ")
        if is_raised and not is_up:
            text.append(UP)
        text.append(glyph.text)
        is_up = is_raised
        right = glyph.right
    return Line(
        text=ACCENTED.sub(_composed, _valid("".join(text) + DOWN * is_up)),
        left=min(glyph.left for glyph in run),
        right=max(glyph.right for glyph in run),
        y=y,
        size=size,
        is_bold=all(glyph.font.is_bold or not glyph.text.isalpha() for glyph in run)
        and any(glyph.font.is_bold for glyph in run),
        page=page,
        depth=(y - edges[0]) / (edges[1] - edges[0] or 1),
        is_artifact=all(glyph.font.is_artifact for glyph in run),
    )


def _composed(found: regex.Match[str]) -> str:
    return found[2].replace("\u0131", "i") + ACCENTS[found[1]]


def _valid(text: str) -> str:
    """Joins surrogate pairs, which PDFium gives as two characters."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
