"""Walks the body of a Word file, and sorts its text into blocks and skipped parts."""

from dataclasses import dataclass, field

import regex
from lxml.etree import _Element as Element

from voxcpm2_talker.inputs.request import check_length
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.document import Block, Skipped
from voxcpm2_talker.text.documents.headings import CONTENTS
from voxcpm2_talker.text.documents.office.inline import plain, prose, raised
from voxcpm2_talker.text.documents.office.word.equations import M, linear
from voxcpm2_talker.text.documents.office.word.numbering import Numbering
from voxcpm2_talker.text.documents.office.word.package import W, number, value
from voxcpm2_talker.text.documents.office.word.styles import CONTENTS_NAME, OFF, Styles

DELETED = "deleted text"
SKIPPED_ELEMENTS = {"del": DELETED, "moveFrom": DELETED, "rt": "ruby reading"}
SKIPPED_FIELDS = {"TOC": CONTENTS, "TOA": CONTENTS, "INDEX": "index", "NOTEREF": "note mark"}
CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
NOTE_STYLES = ("footnote reference", "endnote reference")
# Word for East Asia stores a word and its reading as a field's code.
RUBY_FIELD = regex.compile(r"\\s\\up ?\d++\((?P<reading>[^()]*+)\)[,;](?P<base>[^()]*+)\)")
# The Symbol font's codes from 0x41 and from 0x61, and its commonest signs.
SYMBOLS = dict(enumerate("ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", 0x41))
SYMBOLS |= dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ", 0x61))
SYMBOLS |= dict(zip(b"-\xa3\xb0\xb1\xb3\xb4\xb8\xb9", "\u2212≤°±≥\u00d7÷≠", strict=True))


@dataclass
class _Field:
    """A field that has begun. Its code comes first, and then the result that Word shows."""

    reason: str | None  # why the field around it is not spoken
    code: list[str] = field(default_factory=list)
    has_result: bool = False


class BodyReader:
    def __init__(self, styles: Styles, numbering: Numbering) -> None:
        self.blocks: list[Block] = []
        self.skipped: list[Skipped] = []
        self._styles = styles
        self._numbering = numbering
        self._style: str | None = None  # of the open paragraph
        self._text: list[str] = []
        self._boxes: list[tuple[Element, str | None]] = []  # read after their paragraph
        self._fields: list[_Field] = []
        self._unspoken: list[str] = []  # adjacent runs with one reason, which may share a word
        self._reason = ""
        self._length = 0

    def read(self, element: Element, reason: str | None = None) -> None:
        """Reads the element's children. With a `reason`, their text is skipped."""
        self._children(element, reason)
        self._end_block(Block(""))

    def _children(self, element: Element, reason: str | None) -> None:
        for child in element:
            self._element(child, reason)

    def _element(self, element: Element, reason: str | None) -> None:
        tag = str(element.tag)
        name = tag.removeprefix(W)
        if name == "p":
            self._paragraph(element, reason)
        elif name == "r":
            self._run(element, reason)
        elif name == "tr":
            self._row(element, reason)
        elif name == "txbxContent":
            self._boxes.append((element, reason or self._field_reason()))
        elif name == "altChunk":
            self.skipped.append(Skipped("embedded document, which Word merges when it saves"))
        elif name == "object":
            self.skipped.append(Skipped("embedded object"))
            self._children(element, reason)
        elif tag in (f"{M}oMath", f"{M}oMathPara"):
            self._write(linear(element), reason)
            for deleted in element.iter(f"{W}del", f"{W}moveFrom"):
                self._write("".join(map(linear, deleted)), DELETED)
        elif tag.endswith("}AlternateContent"):  # the same content, for several versions of Word
            with_text = (each for each in element if each.find(f".//{W}t") is not None)
            self._children(next(with_text, element[0] if len(element) else element), reason)
        elif tag.endswith("}docPr") and element.get("descr"):
            self.skipped.append(Skipped("picture", plain(element.get("descr", ""))))
        elif tag.endswith("}textpath") and element.get("string"):  # WordArt, or a watermark
            self._write(f" {element.get('string')} ", reason)
        elif tag.endswith("}t"):  # in a shape that is no text box
            self._write(f"{element.text or ''} ", reason or "drawing")
        elif name not in ("pPr", "rPr", "sdtPr"):
            self._children(element, reason or _reason_to_skip(element, name))

    def _paragraph(self, paragraph: Element, reason: str | None) -> None:
        self._style = value(paragraph, "pPr", "pStyle")
        if CONTENTS_NAME.fullmatch(self._styles.name(self._style)):
            reason = reason or CONTENTS
        self._children(paragraph, reason)
        frame = paragraph.find(f"{W}pPr/{W}framePr")
        is_initial = frame is not None and frame.get(f"{W}dropCap", "none") != "none"
        is_deleted = any(value(paragraph, "pPr", "rPr", x) is not None for x in ("del", "moveFrom"))
        if is_initial or is_deleted:  # the next paragraph continues this one
            return
        level = self._styles.heading_level(paragraph)
        block = Block("") if level is None else Block("", "heading", level)
        numbered = self._styles.of_paragraph(paragraph, "numPr", "numId")
        if numbered not in (None, "0") and not reason:
            depth = number(self._styles.of_paragraph(paragraph, "numPr", "ilvl"), 0)
            label = self._numbering.next_label(numbered or "", depth)
            if level is not None or "".join(self._text).strip():
                self._text.insert(0, f"{label} ")
            block.kind = "item" if level is None else "heading"
        self._end_block(block)

    def _end_block(self, block: Block) -> None:
        self._end_skipped()
        block.text = prose("".join(self._text), self.skipped)
        self._text = []
        if layout.is_separator(block.text):
            self.blocks.append(Block("", "rule"))
        elif block.text:
            self.blocks.append(block)
            self._length += len(block.text)
            check_length(self._length)
        boxes = self._boxes
        fields = self._fields
        for box, reason in boxes:
            self._boxes = []
            self._fields = []
            self.read(box, reason)
        self._boxes = []
        self._fields = fields

    def _row(self, row: Element, reason: str | None) -> None:
        """Reads a row as one item, unless its cells lay out headings or several paragraphs."""
        start = len(self.blocks)
        is_layout = False
        for cell in row:
            before = len(self.blocks)
            self._element(cell, reason)
            self._end_block(Block(""))
            is_layout |= len(self.blocks) > before + 1
        cells = self.blocks[start:]
        if cells and not is_layout and all(each.kind != "heading" for each in cells):
            text = ", ".join(each.text for each in cells if each.text)
            self.blocks[start:] = [Block(text, "item")] if text else []

    def _run(self, run: Element, reason: str | None) -> None:
        if self._styles.of_run(run, self._style, "vanish") not in OFF:
            reason = reason or "hidden text"
        if self._styles.name(value(run, "rPr", "rStyle")) in NOTE_STYLES:
            reason = reason or "note mark"
        position = self._styles.of_run(run, self._style, "vertAlign")
        for child in run:
            name = str(child.tag).removeprefix(W)
            if name in ("t", "delText"):
                self._write(child.text or "", reason, position)
            elif name in CHARACTERS:
                self._write(CHARACTERS[name], reason)
            elif name == "sym":
                self._write(_symbol(child), reason)
            elif name == "fldChar":
                self._write(_chosen(child), reason)
                self._field_mark(child.get(f"{W}fldCharType"), reason)
            elif name == "instrText" and self._fields:
                self._fields[-1].code.append(child.text or "")
            elif name.endswith("noteReference") and child.get(f"{W}customMarkFollows") not in OFF:
                reason = reason or "note mark"
            else:
                self._element(child, reason)

    def _field_mark(self, kind: str | None, reason: str | None) -> None:
        if kind == "begin":
            self._fields.append(_Field(self._field_reason()))
        elif kind == "separate" and self._fields:
            opened = self._fields[-1]
            opened.has_result = True
            opened.reason = opened.reason or SKIPPED_FIELDS.get(_field_type("".join(opened.code)))
        elif kind == "end" and self._fields:
            code = "".join(self._fields.pop().code)
            ruby = RUBY_FIELD.search(code)
            if ruby:
                self._write(ruby["reading"], "ruby reading")
                self._write(ruby["base"], reason)
            elif _field_type(code) in ("EQ", "MACROBUTTON", "SYMBOL"):  # Word draws the code
                self._write(code, "field")

    def _field_reason(self) -> str | None:
        if not self._fields:
            return None
        return self._fields[-1].reason or (None if self._fields[-1].has_result else "field")

    def _write(self, text: str, reason: str | None, position: str | None = None) -> None:
        if not text:
            return
        reason = reason or self._field_reason()
        if reason != self._reason:
            self._end_skipped()
        if reason:
            self._reason = reason
            self._unspoken.append(text)
        elif position == "superscript":
            self._text.append(raised(text))
        elif position == "subscript" and self._text and self._text[-1][-1:].isdigit():
            self._text.append(f" {text}")
        else:
            self._text.append(text)

    def _end_skipped(self) -> None:
        if self._unspoken:
            text = plain("".join(self._unspoken))
            self._unspoken = []
            if text:
                self.skipped.append(Skipped(self._reason, text))


def _reason_to_skip(element: Element, name: str) -> str | None:
    if name == "fldSimple":
        return SKIPPED_FIELDS.get(_field_type(element.get(f"{W}instr", "")))
    if name != "sdt":
        return SKIPPED_ELEMENTS.get(name)
    if value(element, "sdtPr", "showingPlcHdr") not in OFF:
        return "placeholder"
    gallery = value(element, "sdtPr", "docPartObj", "docPartGallery")
    return CONTENTS if gallery == "Table of Contents" else None


def _field_type(code: str) -> str:
    return code.strip().partition(" ")[0].upper()


def _chosen(mark: Element) -> str:
    """Returns the chosen entry of a form's drop-down list, or "" for any other field."""
    entries = mark.findall(f"{W}ffData/{W}ddList/{W}listEntry")
    index = number(value(mark, "ffData", "ddList", "result"), 0)
    return entries[index].get(f"{W}val", "") if index < len(entries) else ""


def _symbol(element: Element) -> str:
    """Returns the character of a `w:sym`, or U+FFFD if its font has no Unicode meaning."""
    code = element.get(f"{W}char", "")
    if element.get(f"{W}font") == "Symbol" and regex.fullmatch("[0-9A-Fa-f]{2,4}", code):
        return SYMBOLS.get(int(code[-2:], 16), "\ufffd")
    return "\ufffd"
