"""Reads plain text."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import regex

from voxcpm2_talker.inputs.request import check_length
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.decoding import read_text
from voxcpm2_talker.text.documents.document import ENDED, Block, Document, mark_chapters
from voxcpm2_talker.text.documents.headings import ENGLISH_PART, FOREIGN_PART, spell_numerals
from voxcpm2_talker.text.documents.plain_marks import prose_of

SPELLED = (
    "(?:one hundred ?(?:and )?)?(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    "|[a-z]+(?:teen|ty)(?:-[a-z]+)?)|one hundred"
)
HEADING = regex.compile(
    rf"(?i)(?:(?:{ENGLISH_PART}|{FOREIGN_PART}) (?:[0-9]+|[ivxlc]+|{SPELLED})|prologue|epilogue)"
    r"(?:[.:]|(?:[.:]| \p{Pd}) .{1,70})?"
    r"|第[\d\p{Han}]{1,6}[章回](?:[\s\uff1a:].{1,40})?|序章|楔子|尾[声聲]|プロローグ|エピローグ"
)


def read_plain_file(path: Path, encoding: str | None) -> Document:
    return plain_document(read_text(path, encoding).strip())


def plain_document(text: str) -> Document:
    """Returns the document for a text. Ordinary prose stays exactly as it was typed."""
    check_length(len(text))
    document = Document([], is_prose=False)
    document.typed = _with_headings_apart(prose_of(text, document))
    document.blocks = _blocks_of(document.typed)
    mark_chapters(document.blocks)
    return document


def _with_headings_apart(text: str) -> str:
    """Returns the text with each heading as a paragraph, and its number as it is said."""
    pieces = list(_split_at_headings(text))
    headings = [Block(_one_line(piece), "heading") for piece, is_heading in pieces if is_heading]
    spell_numerals(headings)
    said = (heading.text for heading in headings)
    return "".join(
        _reworded(each, next(said)) if is_heading else each for each, is_heading in pieces
    )


def _split_at_headings(text: str) -> Iterator[tuple[str, bool]]:
    """Yields the text in pieces, each with whether it is a heading."""
    for _, group in groupby(text.splitlines(keepends=True), str.isspace):
        lines = list(group)
        paragraph = "".join(lines)
        inner = [at for at in range(len(lines)) if _is_heading_line(lines, at)]
        # A heading may be wrapped, but a short line of Chinese below one is prose.
        is_wrapped = not (inner and paragraph.lstrip().startswith("第") and len(lines) > 1)
        if len(inner) < 2 and is_wrapped and HEADING.fullmatch(_one_line(paragraph)):
            yield paragraph, True
            continue
        start = 0
        for at in inner:
            yield "".join(lines[start:at]) + "\n\n" * (at > 0), False
            yield lines[at], True
            yield "\n\n" * (at + 1 < len(lines)), False
            start = at + 1
        yield "".join(lines[start:]), False


def _is_heading_line(lines: list[str], at: int) -> bool:
    """Whether a line of a paragraph is a heading, and no part of a sentence that was wrapped."""
    line = _one_line(lines[at]) if len(lines[at]) < 200 else ""
    if not HEADING.fullmatch(line) or line[0].islower() or line.endswith("\u3002"):
        return False
    before = lines[at - 1].rstrip()[-20:] if at else ""
    after = lines[at + 1].strip() if at + 1 < len(lines) else ""
    # In a list of chapters, one follows another.
    is_listed = HEADING.fullmatch(after) or (at > 0 and HEADING.fullmatch(lines[at - 1].strip()))
    is_after_stop = ENDED.search(before) or line.startswith("第")
    return bool(is_after_stop) and not after[:1].islower() and not is_listed


def _one_line(text: str) -> str:
    return " ".join(layout.unwrapped(text).split())


def _reworded(heading: str, words: str) -> str:
    return heading if _one_line(heading) == words else heading.replace(heading.strip(), words)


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
