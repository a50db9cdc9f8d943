"""Starts a chapter where each top entry of a PDF's outline points."""

from collections import Counter
from typing import NamedTuple

import regex
from pypdfium2 import PdfDocument, raw

from voxcpm2_talker.text.documents.office.inline import plain
from voxcpm2_talker.text.documents.office.pdf.lines import Line

MAX_DEPTH = 64
MIN_TITLE_START = 12  # letters of a title that its first line must hold
NOT_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{N}]+")


class Entry(NamedTuple):
    title: str
    page: int
    y: float | None  # as a line's


def read_outline(pdf: PdfDocument) -> list[Entry]:
    """Returns the entries down to the highest level that has two, or none if there is no such."""
    entries: list[tuple[int, Entry]] = []
    for bookmark in pdf.get_toc(max_depth=MAX_DEPTH):
        target = bookmark.get_dest()
        page = target.get_index() if target else None
        if page is None or page >= len(pdf):
            continue
        mode, view = target.get_view()
        tops = {raw.PDFDEST_VIEW_XYZ: view[1:2], raw.PDFDEST_VIEW_FITH: view[:1]}.get(mode)
        try:
            title = plain(bookmark.get_title())
        except UnicodeDecodeError:  # the line that it points at gives the title
            title = ""
        entries.append((bookmark.level, Entry(title, page, -tops[0] if tops and tops[0] else None)))
    counts = Counter(level for level, _ in entries)
    top = min((level for level, count in counts.items() if count > 1), default=-1)
    return [entry for level, entry in entries if level <= top]


def mark_entries(pages: list[list[Line]], entries: list[Entry]) -> None:
    """Sets `chapter` on each entry's line. An entry for a picture takes the next page of text."""
    with_text: list[list[Line]] = []
    for lines in reversed(pages):
        with_text.append(lines or (with_text[-1] if with_text else []))
    with_text.reverse()
    for entry in sorted(entries, key=lambda entry: entry.page):
        lines = with_text[entry.page]
        if lines:
            line = _target(lines, entry) if lines is pages[entry.page] else lines[0]
            line.chapter = entry.title or plain(line.text)


def _target(lines: list[Line], entry: Entry) -> Line:
    """Returns the line with the entry's title, or else the first at the place that it names."""
    below = [line for line in lines if entry.y is None or line.y > entry.y - line.size / 2]
    title = _key(entry.title)
    for line in below or lines:
        text = _key(line.text)
        is_start = len(text) >= MIN_TITLE_START and title.startswith(text)
        if title and (is_start or title in (text, text.lstrip("0123456789"))):
            return line
    return (below or lines)[0]


def _key(text: str) -> str:
    return NOT_ALPHANUMERIC.sub("", plain(text)).lower()
