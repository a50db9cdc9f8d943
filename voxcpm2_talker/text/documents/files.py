"""Reads a document in the format that its file extension names."""

from pathlib import Path

import regex

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.inputs.request import check_length, check_text
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.decoding import decode
from voxcpm2_talker.text.documents.document import Block, Document, mark_chapters
from voxcpm2_talker.text.documents.epub import MAX_UNPACKED_BYTES, read_epub
from voxcpm2_talker.text.documents.html import read_html
from voxcpm2_talker.text.documents.markdown import read_markdown

MARKDOWN = (".md", ".markdown")
HTML = (".html", ".htm", ".xhtml")
OTHER_FORMATS = {b"%PDF": "a PDF", b"PK\x03\x04": "a zip archive", b"{\\rtf": "RTF"}
PART = "chapter|part|book|kapitel|teil|chapitre|cap[ií]tulo|capitolo|hoofdstuk|глава"
SPELLED = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+(?:teen|ty)(?:-[a-z]+)?"
)
HEADING = regex.compile(
    rf"(?i)(?:(?:{PART}) (?:[0-9]+|[ivxlc]+|{SPELLED})|prologue|epilogue)"
    r"(?:[.:]|(?:[.:]| \p{Pd}) .{1,70})?"
    r"|第[0-9\p{Han}]{1,6}[章回](?:\s.{1,40})?"
)


def read_document(path: Path, encoding: str | None, is_markdown: bool = False) -> Document:
    document = _read(path, encoding, is_markdown)
    check_length(document.length)
    return document


def document_from_text(text: str, is_markdown: bool) -> Document:
    """Returns the document for a text that was given as a string, and not as a file."""
    check_text("text", text)
    document = _from_text(text, is_markdown)
    check_length(document.length)
    return document


def _read(path: Path, encoding: str | None, is_markdown: bool) -> Document:
    extension = path.suffix.lower()
    try:
        if extension == ".epub":
            return read_epub(path, encoding)
        text = read_text(path, encoding)
        if extension in HTML:
            page = read_html(text)
            mark_chapters(page.blocks)
            return page
        return _from_text(text.strip(), is_markdown or extension in MARKDOWN)
    except OSError as error:
        raise RequestError(f"cannot read {path}: {error.strerror}") from error
    except RequestError as error:
        raise type(error)(f"cannot read {path}: {error}") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """Returns a text file's content. Refuses a file that is too large or of another format."""
    with path.open("rb") as file:
        data = file.read(MAX_UNPACKED_BYTES + 1)
    if len(data) > MAX_UNPACKED_BYTES:
        raise TooLongError(f"it is larger than the limit of {MAX_UNPACKED_BYTES >> 20} MB")
    for start, name in OTHER_FORMATS.items():
        if data.startswith(start):
            raise RequestError(f"it is {name}; save it as text, Markdown, HTML or EPUB")
    return decode(data, encoding)


def _from_text(text: str, is_markdown: bool) -> Document:
    check_length(len(text))
    document = read_markdown(text) if is_markdown else Document(_blocks_of(text), typed=text)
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
