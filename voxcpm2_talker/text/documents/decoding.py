"""Reads a file's bytes, and decodes them as text."""

import json
from pathlib import Path

import regex
from w3lib.encoding import html_body_declared_encoding

from voxcpm2_talker.errors import RequestError, TooLongError

MAX_BYTES = 32 << 20
OTHER_FORMATS = {
    b"%PDF": ("a PDF", "its name must end in .pdf"),
    b"PK\x03\x04": ("a zip archive", "a book's name must end in .epub or .docx"),
    b"{\\rtf": ("RTF", "save it as .docx or as text"),
}
CONTROL = regex.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
NOT_TEXT = regex.compile(r"\x1b\[[0-9;]*+m|\x00++")
REMEDY = "save it as UTF-8, or name its encoding with --encoding"


def read_text(path: Path, encoding: str | None = None) -> str:
    """Returns a text file's content, without the colour codes and padding of a captured output."""
    return NOT_TEXT.sub("", decode(read_bytes(path), encoding))


def read_bytes(path: Path) -> bytes:
    """Returns a text file's content. Refuses a file that is too large or of another format."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TooLongError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")
    for start, (name, advice) in OTHER_FORMATS.items():
        if data.startswith(start):
            raise RequestError(f"it is {name}; {advice}")
    return data


def decode_markup(data: bytes, encoding: str | None) -> str:
    """Returns the text of HTML or XHTML, which may declare its own encoding.

    Unicode goes first, since an editor that saves a page as Unicode leaves the declaration alone.
    """
    try:
        return decode(data, encoding)
    except RequestError:
        declared = None if encoding else html_body_declared_encoding(data)
        if declared is None:
            raise
    return decode(data, declared)


def decode(data: bytes, encoding: str | None) -> str:
    """Returns the text. Without an `encoding`, the data must be UTF-8, UTF-16 or UTF-32."""
    # The standard library's way to tell UTF-8, UTF-16 and UTF-32 apart.
    name = encoding or json.detect_encoding(data)
    try:
        text = data.decode(name).removeprefix("\ufeff")
    except LookupError:
        raise RequestError(f"there is no text encoding {name!r:.40}") from None
    except UnicodeError as error:
        where = f", at byte {error.start}" if isinstance(error, UnicodeDecodeError) else ""
        raise RequestError(f"it is not {encoding or 'Unicode'} text{where}; {REMEDY}") from error
    # UTF-16 without its mark passes for UTF-8 in Russian, and for the other byte order in Chinese.
    is_swapped = name.endswith(("-be", "-le")) and not (
        text.isascii() or regex.search("[ \n]", text)
    )
    if not encoding and (is_swapped or len(CONTROL.findall(text[:1000])) > len(text[:1000]) / 20):
        raise RequestError(f"it looks like UTF-16 without a byte-order mark; {REMEDY}")
    return text
