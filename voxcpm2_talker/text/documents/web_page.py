"""Reads an HTML file."""

from pathlib import Path

from voxcpm2_talker.text.documents.decoding import decode, read_bytes
from voxcpm2_talker.text.documents.document import Document, mark_chapters
from voxcpm2_talker.text.documents.html import read_html


def read_html_file(path: Path, encoding: str | None) -> Document:
    page = read_html(decode(read_bytes(path), encoding))
    mark_chapters(page.blocks)
    return page
