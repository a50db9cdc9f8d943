"""Reads the prose of an HTML page, or of one part of an EPUB."""

import html
import re
from dataclasses import dataclass

import regex
from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.document import Block, Document, Kind, Skipped
from voxcpm2_talker.text.pacing import pace

HEADINGS = {f"h{level}": level for level in range(1, 7)}
KINDS: dict[str, Kind] = dict.fromkeys(HEADINGS, "heading")
KINDS |= dict.fromkeys(("li", "tr", "dt"), "item")
BLOCKS = {*KINDS, "address", "article", "aside", "blockquote", "body", "caption", "center", "dd"}
BLOCKS |= {"details", "div", "dl", "figcaption", "figure", "footer", "header", "hgroup", "hr"}
BLOCKS |= {"main", "ol", "p", "pre", "section", "summary", "table", "ul"}
# Not "head": without a <body> tag, libxml2 leaves HTML5's elements, such as <main>, inside it.
NO_PROSE = {"title", "script", "style", "template", "noscript", "svg", "nav", "rt", "rp"}
NO_PROSE |= {"annotation", "annotation-xml", "iframe", "select"}
# These are values of `epub:type` or `role`. As a class, one counts only if the content agrees.
NOTE_MARKS = {"noteref", "backlink", "footnote-ref", "footnote-backref", "fnanchor", "headerlink"}
NAVIGATION = {"navigation", "toc", "landmarks", "page-list", "pagelist"}
MARKS = {*NOTE_MARKS, *NAVIGATION, "pagebreak", "pagenum"}
FRONT_MATTER = {"cover", "titlepage", "title-page", "halftitlepage", "copyright-page", "imprint"}
FRONT_MATTER |= {"colophon", "loi", "lot", "seriespage"}
GUTENBERG_LICENCE = "pg-boilerplate"  # a class that only Project Gutenberg's own tools write
PROSE_IN_FRONT = {"preface", "foreword", "introduction", "prologue", "epigraph", "dedication"}
NOTE_MARK = regex.compile(r"\s*[\[(]?(?:[0-9]{1,4}|[*†‡§↩\ufe0e]{1,3}|[a-z])[\])]?\s*")
PAGE_NUMBER = regex.compile(
    r"(?i:[\[({]?(?:p|pg|page)\b\.?\s*|[\[({])(?:\d{1,4}|(?i:[ivxlc]{1,8}))[\])}]?|\d{1,4}|[ivx]{1,8}"
)
LETTER = regex.compile(r"\p{L}")
# The HTML parser takes CDATA for a comment. A section that never ends loses only its opening.
CDATA = regex.compile(r"<!\[CDATA\[(?:(?P<text>(?:[^<\]]++|<(?!!\[CDATA\[)|\](?!\]>))*+)\]\]>)?")
INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u2060\ufeff"))
MAX_INITIALS = 2  # a picture's text is read only if it stands for a paragraph's first letters
MAX_NESTED_MARKS = 32  # each is told from prose by a search of all that it holds
MAX_ATTRIBUTES = 10_000  # libxml2 compares each attribute of a tag with all before it
CROWDED_TAG = re.compile(
    rf"""<[A-Za-z][^\s<>]*+(?:\s++(?:"[^"<]*+"|'[^'<]*+'|[^\s<>])++){{{MAX_ATTRIBUTES + 1}}}"""
)


def read_html(source: str) -> Document:
    """Returns the page's headings and paragraphs, without navigation, marks or front matter."""
    parser = etree.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    source = CDATA.sub(lambda section: html.escape(section["text"] or ""), source)
    if CROWDED_TAG.search(source):
        raise TooLongError(f"an HTML tag has more than the limit of {MAX_ATTRIBUTES} attributes")
    root = etree.fromstring(source.encode(), parser) if source.strip() else None
    fatal = parser.error_log.filter_from_fatals()
    if fatal:  # the parser has dropped all that follows
        raise RequestError(f"the HTML cannot be read past line {fatal[0].line}: {fatal[0].message}")
    if root is None:
        return Document([])
    reader = _Reader()
    for tree in (root, *root.itersiblings()):  # what follows </html> is a tree of its own
        reader.read(tree)
    title = " ".join((root.findtext("head/title") or "").split()) or None
    return Document(reader.blocks, title, skipped=list(map(Skipped, reader.skipped)))


@dataclass
class _OpenBlock:
    kind: Kind
    level: int = 0
    number: int | None = None  # of an ordered list's next item


class _Reader:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.skipped: list[str] = []
        self._open = [_OpenBlock("paragraph")]
        self._open_marks: list[Element] = []  # possible marks that turned out to be prose
        self._text: list[str] = []
        self._is_blank = True  # whether `_text` is only white space
        self._anchors: set[str] = set()
        self._prefix = ""

    def read(self, root: Element) -> None:
        walk = etree.iterwalk(root, ("start", "end"))
        skipped = None
        for event, element in walk:
            pace()
            if event == "end":
                if element is not skipped:
                    self._end(element)
                self._write(element.tail or "")
            elif self._is_skipped(element):
                walk.skip_subtree()
                skipped = element
                self._anchors.update(filter(None, (each.get("id") for each in element.iter())))
            else:
                self._start(element)
        self._end_block()

    def _is_skipped(self, element: Element) -> bool:
        """Whether the element is left out. Lists it in `skipped` if it is a part with words."""
        if element.tag in NO_PROSE or element.get("hidden") is not None or _is_note_mark(element):
            return True
        labels = _labels(element)
        classes = _classes(element)
        if labels & MARKS or _is_mark_by_class(element, classes):
            return True
        if GUTENBERG_LICENCE in classes or (classes & NAVIGATION and _is_only_links(element)):
            self.skipped.append(min(classes & {GUTENBERG_LICENCE, *NAVIGATION}))
            return True
        is_front = "frontmatter" in labels and not any(
            _labels(each) & PROSE_IN_FRONT for each in element.iter()
        )
        if is_front or labels & FRONT_MATTER:
            self.skipped.append(min(labels & FRONT_MATTER, default="frontmatter"))
            return True
        return False

    def _write(self, text: str) -> None:
        self._text.append(text)
        self._is_blank &= not text.strip()

    def _start(self, element: Element) -> None:
        tag = str(element.tag)
        if _may_be_mark(element):
            self._open_marks.append(element)
        if len(self._open_marks) > MAX_NESTED_MARKS:
            raise RequestError(
                f"the HTML nests more than the limit of {MAX_NESTED_MARKS} links, page numbers, "
                "tables of contents or parts of front matter"
            )
        if tag in BLOCKS:
            self._open_block(tag, element)
        names = element.get("id"), element.get("name") if tag == "a" else None
        self._anchors.update(filter(None, names))
        if tag in ("br", "td", "th"):
            self._write("\n" if tag == "br" or self._is_blank else ", ")
        elif tag in ("break", "voice"):
            self._write(_as_text(element))
        elif tag == "img" and len(element.get("alt", "")) <= MAX_INITIALS:
            self._write(element.get("alt", ""))
        self._write(element.text or "")

    def _open_block(self, tag: str, element: Element) -> None:
        self._end_block()
        outer = self._open[-1]
        if tag == "hr":
            self.blocks.append(Block("", "rule"))
        if tag == "li" and outer.number is not None:
            self._prefix = f"{outer.number}. "
            outer.number += 1
        start = element.get("start", "")
        first = int(start) if start.isdecimal() and len(start) < 10 else 1
        kind = "heading" if tag == "hgroup" else KINDS.get(tag, outer.kind)
        level = HEADINGS.get(tag, outer.level or 7)
        self._open.append(_OpenBlock(kind, level, first if tag == "ol" else None))

    def _end(self, element: Element) -> None:
        if self._open_marks and self._open_marks[-1] is element:
            self._open_marks.pop()
        if element.tag == "voice":
            self._write("</voice>")
        if element.tag in BLOCKS:
            self._end_block()
            self._open.pop()

    def _end_block(self) -> None:
        text = " ".join(layout.unwrapped("".join(self._text).translate(INVISIBLE)).split())
        self._text = []
        self._is_blank = True
        inner = self._open[-1]
        if layout.is_separator(text) and inner.kind == "paragraph":
            self.blocks.append(Block("", "rule"))
        elif text:
            self.blocks.append(Block(self._prefix + text, inner.kind, inner.level, self._anchors))
            self._anchors = set()
            self._prefix = ""


def _labels(element: Element) -> set[str]:
    written = " ".join(element.get(name, "") for name in ("epub:type", "role"))
    return {label.removeprefix("doc-") for label in written.lower().split()}


def _classes(element: Element) -> set[str]:
    return set(element.get("class", "").lower().split())


def _is_internal_link(element: Element) -> bool:
    return element.tag == "a" and "#" in element.get("href", "")


def _may_be_mark(element: Element) -> bool:
    """Whether the element's content must be searched to tell if it is spoken."""
    is_labelled = _classes(element) & MARKS or "frontmatter" in _labels(element)
    return bool(is_labelled) or _is_internal_link(element)


def _is_mark_by_class(element: Element, classes: set[str]) -> bool:
    """Whether the element is styled as a page number or a note's mark, and holds only that."""
    # On a block, "pagebreak" starts a new page, and a number in it may be the chapter's.
    is_inline = element.tag not in BLOCKS
    is_page = "pagenum" in classes or ("pagebreak" in classes and is_inline)
    if element.tag in HEADINGS or not (is_page or classes & NOTE_MARKS):
        return False
    text = "".join(map(str, element.itertext())).strip()
    if is_page:
        return bool(PAGE_NUMBER.fullmatch(text))
    return bool(NOTE_MARK.fullmatch(text)) or (len(text) < 10 and not LETTER.search(text))


def _is_only_links(element: Element) -> bool:
    """Whether the element has links, and no words outside them other than a heading's."""
    if element.tag in HEADINGS:
        return False
    has_link = False
    walk = etree.iterwalk(element, ("start",))
    for _, each in walk:
        is_link = each.tag == "a" and "href" in each.attrib
        has_link |= is_link
        text = "" if each is element else each.tail or ""
        if is_link or each.tag in HEADINGS:
            walk.skip_subtree()
        else:
            text += each.text or ""
        if LETTER.search(text):
            return False
    return has_link


def _is_note_mark(element: Element) -> bool:
    """Whether the element is an internal link that is raised or in brackets, and has no word."""
    if not _is_internal_link(element):
        return False
    text = "".join(map(str, element.itertext()))
    parent = element.getparent()
    is_raised = element.find("sup") is not None or (parent is not None and parent.tag == "sup")
    return bool(NOTE_MARK.fullmatch(text)) and (is_raised or not text.strip().isalnum())


def _as_text(tag: Element) -> str:
    """Returns a `<break>` or `<voice>` tag as text, since a later step interprets these."""
    attributes = "".join(f' {name}="{value}"' for name, value in tag.items())
    return f"<{tag.tag!s}{attributes}{'/' * (tag.tag == 'break')}>"
