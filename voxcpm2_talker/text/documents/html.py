"""The prose of an HTML page, or of one part of an EPUB."""

import html
from dataclasses import dataclass

import regex
from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.document import Block, Document, Kind

HEADINGS = {f"h{level}": level for level in range(1, 7)}
KINDS: dict[str, Kind] = dict.fromkeys(HEADINGS, "heading")
KINDS |= dict.fromkeys(("li", "tr", "dt"), "item")
BLOCKS = {*KINDS, "address", "article", "aside", "blockquote", "body", "caption", "center", "dd"}
BLOCKS |= {"details", "div", "dl", "figcaption", "figure", "footer", "header", "hgroup", "hr"}
BLOCKS |= {"main", "ol", "p", "pre", "section", "summary", "table", "ul"}
# Not "head": without a <body> tag, libxml2 leaves HTML5's elements, such as <main>, inside it.
NO_PROSE = {"title", "script", "style", "template", "noscript", "svg", "nav", "rt", "rp"}
NO_PROSE |= {"annotation", "annotation-xml", "iframe", "select"}
# As an `epub:type` or a `role`. A class only picks a look, so its content must agree with it.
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
# HTML's parser takes it for a comment. One that never ends loses only its opening.
CDATA = regex.compile(r"<!\[CDATA\[(?:(?P<text>(?:[^<\]]++|<(?!!\[CDATA\[)|\](?!\]>))*+)\]\]>)?")
INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u2060\ufeff"))
MAX_INITIALS = 2  # a picture's text is read only if it stands for a paragraph's first letters


def read_html(source: str) -> Document:
    parser = etree.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    source = CDATA.sub(lambda section: html.escape(section["text"] or ""), source)
    root = etree.fromstring(source.encode(), parser) if source.strip() else None
    if fatal := parser.error_log.filter_from_fatals():  # it would drop all that follows
        raise RequestError(f"the HTML cannot be read past line {fatal[0].line}: {fatal[0].message}")
    if root is None:
        return Document([])
    reader = _Reader()
    for tree in (root, *root.itersiblings()):  # what follows </html> is a tree of its own
        reader.read(tree)
    title = " ".join((root.findtext("head/title") or "").split()) or None
    return Document(reader.blocks, title, skipped=reader.skipped)


@dataclass
class _Open:
    kind: Kind
    level: int = 0
    number: int | None = None  # of an ordered list's next item


class _Reader:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.skipped: list[str] = []
        self._open, self._text, self._anchors = [_Open("paragraph")], list[str](), set[str]()
        self._prefix = ""

    def read(self, root: Element) -> None:
        walk, unread = etree.iterwalk(root, ("start", "end")), None
        for event, element in walk:
            if event == "end":
                if element is not unread:
                    self._end(element)
                self._text.append(element.tail or "")
            elif self._is_unread(element):
                walk.skip_subtree()
                unread = element
                self._anchors.update(filter(None, (each.get("id") for each in element.iter())))
            else:
                self._start(element)
        self._end_block()

    def _is_unread(self, element: Element) -> bool:
        if element.tag in NO_PROSE or element.get("hidden") is not None or _is_note_mark(element):
            return True
        labels = _labels(element)
        classes = set(element.get("class", "").lower().split())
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

    def _start(self, element: Element) -> None:
        tag = str(element.tag)
        if tag in BLOCKS:
            self._open_block(tag, element)
        names = element.get("id"), element.get("name") if tag == "a" else None
        self._anchors.update(filter(None, names))
        if tag in ("br", "td", "th"):
            self._text.append(", " if tag != "br" and "".join(self._text).strip() else "\n")
        elif tag in ("break", "voice"):
            self._text.append(_written(element))
        elif tag == "img" and len(alt := element.get("alt", "")) <= MAX_INITIALS:
            self._text.append(alt)
        self._text.append(element.text or "")

    def _open_block(self, tag: str, element: Element) -> None:
        self._end_block()
        outer, start = self._open[-1], element.get("start", "")
        if tag == "hr":
            self.blocks.append(Block("", "rule"))
        if tag == "li" and outer.number is not None:
            self._prefix, outer.number = f"{outer.number}. ", outer.number + 1
        first = int(start) if start.isdecimal() and len(start) < 10 else 1
        kind = "heading" if tag == "hgroup" else KINDS.get(tag, outer.kind)
        level = HEADINGS.get(tag, outer.level or 7)
        self._open.append(_Open(kind, level, first if tag == "ol" else None))

    def _end(self, element: Element) -> None:
        if element.tag == "voice":
            self._text.append("</voice>")
        if element.tag in BLOCKS:
            self._end_block()
            self._open.pop()

    def _end_block(self) -> None:
        text = " ".join(layout.unwrapped("".join(self._text).translate(INVISIBLE)).split())
        self._text, inner = [], self._open[-1]
        if layout.is_separator(text) and inner.kind == "paragraph":
            self.blocks.append(Block("", "rule"))
        elif text:
            self.blocks.append(Block(self._prefix + text, inner.kind, inner.level, self._anchors))
            self._anchors, self._prefix = set(), ""


def _labels(element: Element) -> set[str]:
    written = " ".join(element.get(name, "") for name in ("epub:type", "role"))
    return {label.removeprefix("doc-") for label in written.lower().split()}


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
    """A link inside the book that is raised or in brackets, and has no word in it."""
    if element.tag != "a" or "#" not in element.get("href", ""):
        return False
    text, parent = "".join(map(str, element.itertext())), element.getparent()
    is_raised = element.find("sup") is not None or (parent is not None and parent.tag == "sup")
    return bool(NOTE_MARK.fullmatch(text)) and (is_raised or not text.strip().isalnum())


def _written(tag: Element) -> str:
    """Our own tags go on as text, since the script reads them."""
    attributes = "".join(f' {name}="{value}"' for name, value in tag.items())
    return f"<{tag.tag!s}{attributes}{'/' * (tag.tag == 'break')}>"
