"""Reads a document in the format that its file extension names."""

from collections.abc import Callable
from pathlib import Path

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import check_length, check_text
from voxcpm2_talker.text import tags
from voxcpm2_talker.text.documents.decoding import read_text
from voxcpm2_talker.text.documents.document import Document, note_skipped
from voxcpm2_talker.text.documents.epub import read_epub
from voxcpm2_talker.text.documents.markdown.reader import markdown_document, read_markdown_file
from voxcpm2_talker.text.documents.office.formats import read_pdf_file, read_word_file
from voxcpm2_talker.text.documents.plain import plain_document, read_plain_file
from voxcpm2_talker.text.documents.script import Cast, turns_apart, with_cast
from voxcpm2_talker.text.documents.subtitles.reader import read_subtitles
from voxcpm2_talker.text.documents.web_page import read_html_file

# A reader takes a path and the user's `--encoding`, and returns a document with its chapters.
READERS: dict[str, Callable[[Path, str | None], Document]] = {
    ".ass": read_subtitles,
    ".doc": read_word_file,
    ".docm": read_word_file,
    ".docx": read_word_file,
    ".epub": read_epub,
    ".htm": read_html_file,
    ".html": read_html_file,
    ".markdown": read_markdown_file,
    ".md": read_markdown_file,
    ".pdf": read_pdf_file,
    ".srt": read_subtitles,
    ".ssa": read_subtitles,
    ".vtt": read_subtitles,
    ".xhtml": read_html_file,
}


def read_document(
    path: Path, encoding: str | None, is_markdown: bool = False, cast: Cast | None = None
) -> Document:
    """Reads a file. One with an unknown extension is plain text, or Markdown if `is_markdown`."""
    read = READERS.get(path.suffix.lower(), read_markdown_file if is_markdown else read_plain_file)
    try:
        if cast and read in (read_plain_file, read_markdown_file):
            script = turns_apart(read_text(path, encoding), cast).strip()
            document = document_from_text(script, read is read_markdown_file)
        else:
            document = read(path, encoding)
    except OSError as error:
        raise RequestError(f"cannot read {path}: {error.strerror}") from error
    except RequestError as error:
        raise type(error)(f"cannot read {path}: {error}") from error
    return _finished(document, cast)


def document_from_text(text: str, is_markdown: bool, cast: Cast | None = None) -> Document:
    """Returns the document for a text that was given as a string, and not as a file."""
    check_text("text", text)
    text = turns_apart(text, cast) if cast else text
    return _finished(markdown_document(text) if is_markdown else plain_document(text), cast)


def _finished(document: Document, cast: Cast | None) -> Document:
    """Checks the document's length, lists the words that its SSML hides, and applies the cast."""
    check_length(document.length)
    text = document.text
    for comment in () if document.is_prose else tags.COMMENT.findall(text):
        note_skipped(document.skipped, "comment", comment[len("<!--") : -len("-->")])
    for element in tags.SUB.finditer(text):
        note_skipped(document.skipped, "replaced by its alias", element["content"])
    return with_cast(document, cast) if cast else document
