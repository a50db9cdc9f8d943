"""A Word file or PDF that cannot be read is refused with its name and the cause."""

import json
import subprocess
import sys

import pytest
from reportlab.lib.pdfencrypt import StandardEncryption

from tests.text.office.files import Pdf, docx_files, paragraph, run, texts, write_zip
from voxcpm2_talker import Book, RequestError
from voxcpm2_talker.cli import main
from voxcpm2_talker.errors import TooLongError
from voxcpm2_talker.text.documents.office.formats import MAX_FILE_BYTES
from voxcpm2_talker.text.documents.office.pdf.reader import MAX_PAGES
from voxcpm2_talker.text.documents.office.word.package import MAX_XML_BYTES

COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(1016)
HELLO = docx_files(paragraph("Hello."))


def refusal(path, kind=RequestError):
    with pytest.raises(kind) as caught:
        Book.read(path)
    assert path.name in str(caught.value)
    return str(caught.value).partition(path.name)[2]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.doc", COMPOUND_FILE, "97-2003"),
        ("a.docx", COMPOUND_FILE, "97-2003"),
        ("a.docx", COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"), "password"),
        ("a.doc", b"{\\rtf1 Hello}", "RTF"),
        ("a.docx", b"%PDF-1.7", "with .pdf"),
        ("a.docx", b"", "empty"),
        ("a.docx", b"PK\x03\x04 and no more", "broken Word file"),
        ("a.pdf", b"PK\x03\x04", "with .docx"),
        ("a.pdf", b"<html>Sign in</html>", "not a PDF"),
        ("a.pdf", b"%PDF-1.7\n1 0 obj", "broken PDF"),
        ("a.txt", b"%PDF-1.7", "a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"mimetype": "application/vnd.oasis.opendocument.text"}, "not a Word file"),
        (HELLO | {"word/document.xml": "<workbook/>"}, "not a Word file"),
        (HELLO | {"word/document.xml": HELLO["word/document.xml"][:-9]}, "broken Word file"),
        ({k: v for k, v in HELLO.items() if k != "word/document.xml"}, "broken Word file"),
        (docx_files("<w:sdt>" * 300 + "</w:sdt>" * 300), "broken Word file"),
        (docx_files(paragraph(run("Hello.", "<w:vanish/>"))), "no text to speak"),
    ],
)
def test_an_archive_without_a_readable_word_document(tmp_path, files, cause):
    assert cause in refusal(write_zip(tmp_path / "a.docx", files))


def test_a_pdf_is_refused_only_if_it_needs_a_password_to_open(tmp_path):
    locked = Pdf(tmp_path / "a.pdf", encrypt="secret")
    restricted = Pdf(tmp_path / "b.pdf", encrypt=StandardEncryption("", "owner", canModify=0))
    for each in (locked, restricted):
        each.write(200, "Hello.")
    assert "password" in refusal(locked.save())
    assert texts(restricted.read()) == ["Hello."]


@pytest.mark.parametrize("has_cover", [False, True])
def test_a_scan_is_refused_in_spite_of_a_stamp_or_a_typeset_cover(pdf, has_cover):
    if has_cover:
        pdf.write(200, "This book was digitized by a library.")
        pdf.turn()
    for _ in range(12):
        pdf.picture()
        pdf.write(780, "Scanned with a phone")
        pdf.turn()
    assert "it is scanned" in refusal(pdf.save())


def test_too_many_pages(pdf):
    for _ in range(MAX_PAGES + 1):
        pdf.turn()
    assert f"limit is {MAX_PAGES}" in refusal(pdf.save(), TooLongError)


def test_too_large_a_file(tmp_path):
    with (tmp_path / "a.pdf").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "limit of 1 GB" in refusal(tmp_path / "a.pdf", TooLongError)


def test_the_unpacked_limit_counts_xml_and_not_pictures(tmp_path):
    large = bytes(MAX_XML_BYTES + 1)
    assert Book.read(write_zip(tmp_path / "a.docx", HELLO | {"word/media/a.png": large}))
    path = write_zip(tmp_path / "b.docx", HELLO | {"word/document.xml": large})
    assert "limit of 64 MB" in refusal(path, TooLongError)


def test_a_dry_run_prints_the_segments_and_what_is_skipped(tmp_path, pdf, capsys):
    pdf.write(200, "Hello.")
    pdf.write(760, "Page 17")
    word = write_zip(
        tmp_path / "a.docx", docx_files(paragraph("Hello."), footer=paragraph("Page 17"))
    )
    for path in (pdf.save(), word):
        assert main(["say", "--dry-run", f"--file={path}"]) == 0
        printed = capsys.readouterr()
        assert json.loads(printed.out)["text"] == "Hello."
        assert "Page 17" in printed.err


def test_the_libraries_load_only_for_their_files():
    code = "import sys, voxcpm2_talker.text.documents.files; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"docx", "pypdfium2"} & set(loaded)
