"""Checks that a file is the Word file or PDF that its name says, and loads its reader."""

from pathlib import Path

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text.documents.document import Document

MAX_FILE_BYTES = 1 << 30  # pictures count here, though they are never decoded
HEAD_BYTES = 1024  # a PDF's signature may be anywhere in these
PDF = b"%PDF-"
ZIP = b"PK\x03\x04"
RTF = b"{\\rtf"
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # the container of a .doc, and of an encrypted .docx
ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")
DIRECTORY_BYTES = 1 << 20  # a compound file lists its streams near its start or its end


def read_word_file(path: Path, encoding: str | None) -> Document:
    """Reads a .docx. Refuses a .doc by name. The file states its own encoding."""
    from voxcpm2_talker.text.documents.office.word.reader import read_word

    _check_format(path, ZIP, "a Word file")
    return read_word(path)


def read_pdf_file(path: Path, encoding: str | None) -> Document:
    from voxcpm2_talker.text.documents.office.pdf.reader import read_pdf

    _check_format(path, PDF, "a PDF")
    return read_pdf(path)


def _check_format(path: Path, signature: bytes, name: str) -> None:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise TooLongError(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GB")
    if not head:
        raise RequestError("it is empty")
    found = next((each for each in (ZIP, RTF, COMPOUND_FILE) if head.startswith(each)), None)
    found = found or (PDF if PDF in head else None)
    if found == signature:
        return
    if found == COMPOUND_FILE and _is_encrypted(path):
        raise RequestError("it is an Office file protected by a password; save a copy without one")
    causes: dict[bytes | None, str] = {
        COMPOUND_FILE: "it is in the old format of Office 97-2003 (.doc); save it as .docx",
        RTF: "it is RTF; save it as .docx",
        PDF: "it is a PDF; end its name with .pdf",
        ZIP: "it is a zip archive; end its name with .docx if it is a Word file, or .epub",
    }
    raise RequestError(
        causes.get(
            found, f"it is not {name}; if it is text or HTML, end its name with .txt or .html"
        )
    )


def _is_encrypted(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(DIRECTORY_BYTES)
        file.seek(max(0, path.stat().st_size - DIRECTORY_BYTES))
        return ENCRYPTED_STREAM in start or ENCRYPTED_STREAM in file.read()
