"""Reads the prose of an HTML page, or of one part of an EPUB."""

from voxcpm2_talker.text.documents.html.contents import skip_contents
from voxcpm2_talker.text.documents.html.parsing import parse
from voxcpm2_talker.text.documents.html.reader import Page, read_tree


def read_html(source: str) -> Page:
    """Returns the page's headings and paragraphs, and lists its other words as skipped."""
    page = read_tree(parse(source))
    skip_contents(page)
    return page
