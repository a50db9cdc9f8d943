"""Finds a page's footnotes and their marks, and the entries of a table of contents."""

from collections.abc import Iterator
from itertools import pairwise

import regex

from voxcpm2_talker.text.documents.document import ENDED, Skipped
from voxcpm2_talker.text.documents.headings import CONTENTS, CONTENTS_HEADING
from voxcpm2_talker.text.documents.office.inline import RAISED, UP, plain
from voxcpm2_talker.text.documents.office.pdf.hyphens import Hyphens
from voxcpm2_talker.text.documents.office.pdf.lines import Line
from voxcpm2_talker.text.documents.office.pdf.margins import NUMERAL

SMALL = 0.95  # a note's font, as a share of the body's
MARK = regex.compile(rf"{UP}?(\d{{1,3}}(?!\d)|[*\u2217†‡§¶]{{1,3}}|(?<={UP})[a-z]\b)")
SIGNED = regex.compile(r"[*\u2217†‡§¶]{1,3} (?![*\d])")
LEADER = regex.compile(rf"(?:[.·…_] ?){{4}},? ?{NUMERAL}(?:, ?\d{{1,5}}){{0,20}}$")
PAGE_REFERENCE = regex.compile(rf"[ ,.]{NUMERAL}$")
MIN_ENTRIES = 3


def remove_footnotes(
    pages: list[list[Line]], size: float, hyphens: Hyphens, skipped: list[list[Skipped]]
) -> None:
    """Moves each page's footnotes and their marks to its list in `skipped`."""
    is_open = False  # whether the page before ended within a note
    for lines, listed in zip(pages, skipped, strict=True):
        notes = list(_notes(lines, size, is_open))
        is_open = bool(notes) and not ENDED.search(notes[-1][-1].text[-20:])
        removed = {id(line) for note in notes for line in note}
        lines[:] = [line for line in lines if id(line) not in removed]
        _remove_marks(lines, {_mark(note[0]) for note in notes}, listed)
        listed += (Skipped("footnote", plain(hyphens.join(x.text for x in n))) for n in notes)


def remove_contents(lines: list[Line], skipped: list[Skipped]) -> None:
    """Moves the entries of a page of contents, or of an index, to `skipped`."""
    is_entry = [bool(LEADER.search(line.text[-150:])) for line in lines]
    is_title = [bool(CONTENTS_HEADING.fullmatch(line.text)) for line in lines]
    if sum(is_entry) < MIN_ENTRIES and not any(is_title):
        return
    for index, line in enumerate(lines):
        is_entry[index] |= line.is_row and bool(PAGE_REFERENCE.search(line.text[-20:]))
    if sum(is_entry) < 2:
        return
    is_removed = [entry or title for entry, title in zip(is_entry, is_title, strict=True)]
    text = " ".join(line.text for line, gone in zip(lines, is_removed, strict=True) if gone)
    skipped.append(Skipped(CONTENTS, plain(regex.sub(r"(?:[.·…_] ?){4,}+", " ", text))))
    lines[:] = [line for line, gone in zip(lines, is_removed, strict=True) if not gone]


def _mark(line: Line) -> str | None:
    found = MARK.match(line.text)
    return found[1] if found else None


def _notes(lines: list[Line], size: float, is_open: bool) -> Iterator[list[Line]]:
    """Yields each note. Notes end a column, and start with a mark that the page has raised."""
    marks = {
        mark
        for line in lines
        for found in RAISED.finditer(line.text, 1)
        for mark in regex.split("[, )]+", found[1])
    }
    ends = [i + 1 for i, (one, other) in enumerate(pairwise(lines)) if other.y < one.y - 3 * size]
    for start, end in pairwise([0, *ends, len(lines)]):
        column = lines[start:end]
        first = len(column)
        while first and column[first - 1].size < SMALL * size:
            first -= 1
        is_small = first < len(column)
        if not is_small:  # in the body's font, only a raised mark tells a note
            first = len(column) // 2
        note: list[Line] = []
        for index, line in enumerate(column[first:], first):
            mark = _mark(line)
            is_raised = line.text[0] == UP
            is_sign = is_small and bool(SIGNED.match(line.text))
            starts = (
                (mark in marks and (is_small or is_raised)) or (is_small and is_raised) or is_sign
            )
            is_rest = is_open and is_small and index == first > 0
            if (starts and mark and (index or start)) or is_rest:
                if note:
                    yield note
                note = [line]
            elif note:
                note.append(line)
        if note:
            yield note


def _remove_marks(lines: list[Line], marks: set[str | None], skipped: list[Skipped]) -> None:
    """Removes each note's mark. One that is raised twice may be a power, and is left to `prose`."""
    found = [each for line in lines for each in RAISED.findall(line.text)] if marks else []
    single = {mark for mark in marks if found.count(mark) == 1}

    def removed(mark: regex.Match[str]) -> str:
        if mark[1] not in single:
            return mark[0]
        skipped.append(Skipped("note mark", mark[1]))
        return ""

    for line in lines if single else ():
        line.text = RAISED.sub(removed, line.text).strip()
    lines[:] = [line for line in lines if line.text]
