"""Reads plain text."""

from pathlib import Path

import regex

from voxcpm2_talker.inputs.request import check_length
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.decoding import read_text
from voxcpm2_talker.text.documents.document import Block, Document, mark_chapters

PART = "chapter|part|book|kapitel|teil|chapitre|cap[ií]tulo|capitolo|hoofdstuk|глава"
SPELLED = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+(?:teen|ty)(?:-[a-z]+)?"
)
HEADING = regex.compile(
    rf"(?i)(?:(?:{PART}) (?:[0-9]+|[ivxlc]+|{SPELLED})|prologue|epilogue)"
    r"(?:[.:]|(?:[.:]| \p{Pd}) .{1,70})?"
    r"|第[0-9\p{Han}]{1,6}[章回](?:\s.{1,40})?"
)


def read_plain_file(path: Path, encoding: str | None) -> Document:
    return plain_document(read_text(path, encoding).strip())


def plain_document(text: str) -> Document:
    check_length(len(text))
    document = Document(_blocks_of(text), typed=text)
    mark_chapters(document.blocks)
    return document


def _blocks_of(text: str) -> list[Block]:
    """Returns a plain text's blocks. Only a paragraph such as "Chapter 4" is a heading."""
    lines = text.splitlines(keepends=True)
    spaced = "".join(f"\n\n{line}\n\n" if layout.is_separator(line) else line for line in lines)
    return [
        Block("", "rule")
        if layout.is_separator(each) and len(lines) > 1
        else Block(each, "heading" if HEADING.fullmatch(each) else "paragraph")
        for each in layout.paragraphs(spaced)
    ]
