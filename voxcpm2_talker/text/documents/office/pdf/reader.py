"""Reads a PDF page by page, and refuses one that has no text to read."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import regex
from pypdfium2 import PdfDocument, PdfiumError, PdfObject, PdfPage, raw

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.inputs.request import check_length
from voxcpm2_talker.text.documents.document import Document, Skipped, mark_chapters
from voxcpm2_talker.text.documents.headings import spell_numerals
from voxcpm2_talker.text.documents.office.inline import PRIVATE, plain
from voxcpm2_talker.text.documents.office.pdf.hyphens import Hyphens
from voxcpm2_talker.text.documents.office.pdf.lines import Line, read_lines, usual_size
from voxcpm2_talker.text.documents.office.pdf.margins import remove_margins
from voxcpm2_talker.text.documents.office.pdf.notes import remove_contents, remove_footnotes
from voxcpm2_talker.text.documents.office.pdf.order import in_reading_order
from voxcpm2_talker.text.documents.office.pdf.outline import mark_entries, read_outline
from voxcpm2_talker.text.documents.office.pdf.paragraphs import read_blocks

MAX_PAGES = 5000
MAX_PAGE_CHARACTERS = 100_000
SCANNED = 0.9  # the share of pages that are pictures, above which a file is refused
PAGES_AT_A_TIME = 50  # PDFium keeps the pictures and fonts that it has met until the file is closed
PDFIUM = threading.Lock()  # the library is not thread-safe, even across documents
PROTECTED = "it is protected by a password or DRM; save a copy without it"
OCR = "add a text layer with an OCR program, such as OCRmyPDF"
# What a writer puts in the metadata when the author gave nothing.
PLACEHOLDER = regex.compile(
    r"(?i)\(?(?:untitled|anonymous|unknown|unspecified)\)?|microsoft word - .*|about:blank"
    r"|.*\.(?:docx?|odt|pdf|dvi|tex|indd|html?|txt|md)"
)


def read_pdf(path: Path) -> Document:
    pages = _Pages()
    try:
        with PDFIUM:
            with closing(PdfDocument(path)) as pdf:
                count = len(pdf)
                if count > MAX_PAGES:
                    raise TooLongError(f"it has {count} pages, and the limit is {MAX_PAGES}")
                document = Document([], _metadata(pdf, "Title"), _metadata(pdf, "Author"))
                outline = read_outline(pdf)
            for start in range(0, count, PAGES_AT_A_TIME):
                with closing(PdfDocument(path)) as pdf:
                    for index in range(start, min(start + PAGES_AT_A_TIME, count)):
                        with closing(pdf[index]) as page:
                            pages.add(page)
    except PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise RequestError(PROTECTED) from error
        if error.err_code == raw.FPDF_ERR_SUCCESS:
            raise RequestError("it has no pages") from error
        where = f" at page {len(pages.lines) + 1}" if pages.lines else ""
        raise RequestError(f"it is a broken PDF{where}: {error}") from error
    size = usual_size(line for lines in pages.lines for line in lines)
    remove_margins(pages.lines, size, pages.skipped)
    pages.list_pictures()
    ordered = list(map(in_reading_order, pages.lines))
    for lines, skipped in zip(ordered, pages.skipped, strict=True):
        remove_contents(lines, skipped)
    hyphens = Hyphens(line.text for lines in ordered for line in lines)
    remove_footnotes(ordered, size, hyphens, pages.skipped)
    mark_entries(ordered, outline)
    body = [line for lines in ordered for line in lines]
    document.blocks = read_blocks(body, size, hyphens, pages.skipped)
    document.skipped = [each for skipped in pages.skipped for each in skipped]
    if not any(block.text for block in document.blocks):
        raise RequestError(pages.why_no_text())
    if sum(block.chapter is not None for block in document.blocks) < 2:
        mark_chapters(document.blocks)
    spell_numerals(document.blocks)
    return document


class _Pages:
    """The lines of the pages so far, and what was skipped on each."""

    def __init__(self) -> None:
        self.lines: list[list[Line]] = []
        self.skipped: list[list[Skipped]] = []
        self._drawn: list[int] = []  # the pages that hold more than text
        self._has_unreadable_page = False
        self._length = 0

    def add(self, page: PdfPage) -> None:
        index = len(self.lines)
        with closing(page.get_textpage()) as characters:
            if characters.count_chars() > MAX_PAGE_CHARACTERS:
                raise TooLongError(
                    f"page {index + 1} has more than the limit of {MAX_PAGE_CHARACTERS} characters"
                )
            lines, across = read_lines(characters, index)
        text = "".join(line.text for line in lines)
        self._length += len(text) + len(across)
        check_length(self._length)
        skipped = list(_annotations(page))
        objects = list(page.get_objects())
        if any(map(_lacks_its_font, objects)):
            skipped.append(Skipped(f"vertical text on page {index + 1}, whose font is missing"))
        if across:
            skipped.append(Skipped("rotated text", plain(across)))
        if len(PRIVATE.findall(text)) > len(text) / 4:
            reason = f"page {index + 1}, whose fonts do not say which letters they draw"
            skipped.append(Skipped(reason, plain(PRIVATE.sub(" ", text))))
            self._has_unreadable_page = True
            lines = []
        elif any(each.type != raw.FPDF_PAGEOBJ_TEXT for each in objects):
            self._drawn.append(index)
        self.lines.append(lines)
        self.skipped.append(skipped)

    def list_pictures(self) -> None:
        """Lists the pages that are pictures. Refuses a scan, even behind a typeset cover."""
        pictures = [index for index in self._drawn if not self.lines[index]]
        if len(pictures) > SCANNED * len(self.lines) or (pictures and not any(self.lines)):
            share = f"{len(pictures)} of its {len(self.lines)} pages"
            raise RequestError(f"it is scanned, with only a picture on {share}; {OCR}")
        for index in pictures:
            self.skipped[index].append(Skipped(f"page {index + 1}, which is only a picture"))

    def why_no_text(self) -> str:
        if self._has_unreadable_page:
            return f"its fonts do not say which letters they draw; {OCR}"
        first = next((each for skipped in self.skipped for each in skipped), None)
        return "it has no text to speak" + (
            f", only skipped parts ({first!s:.100})" if first else ""
        )


def _lacks_its_font(drawn: PdfObject) -> bool:
    """Whether it is a column of text without a width. PDFium leaves out its characters."""
    if drawn.type != raw.FPDF_PAGEOBJ_TEXT:
        return False
    left, bottom, right, top = drawn.get_bounds()
    return bool(right - left < 0.01 and top - bottom > 1)


def _metadata(pdf: PdfDocument, key: str) -> str | None:
    try:
        text = plain(pdf.get_metadata_value(key).replace("\0", ""))
    except UnicodeDecodeError:  # a broken title is no reason to refuse the book
        return None
    return None if PLACEHOLDER.fullmatch(text) else text or None


def _annotations(page: PdfPage) -> Iterator[Skipped]:
    """Yields the comments and the filled-in form fields, which are no part of the page's text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        reason, key = (
            ("form field", b"V") if kind == raw.FPDF_ANNOT_WIDGET else ("comment", b"Contents")
        )
        length = raw.FPDFAnnot_GetStringValue(annotation, key, None, 0)
        buffer = (ctypes.c_ushort * (length // 2))()
        raw.FPDFAnnot_GetStringValue(annotation, key, buffer, length)
        raw.FPDFPage_CloseAnnot(annotation)
        text = plain(bytes(buffer)[:-2].decode("utf-16-le", "replace"))
        if text and kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
            yield Skipped(reason, text)
