"""Walks a parsed page, and puts each of its words in a block or among the skipped."""

from dataclasses import dataclass, field

import regex
from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.document import (
    ALPHANUMERIC,
    ENDED,
    Block,
    Document,
    Kind,
    note_skipped,
)
from voxcpm2_talker.text.documents.html import formulas, roles, ssml
from voxcpm2_talker.text.documents.html.elements import (
    BLOCKS,
    CODE,
    HEADINGS,
    KINDS,
    SPACED,
    classes_of,
    mark_in,
    words_in,
)
from voxcpm2_talker.text.documents.html.line import Line, Links
from voxcpm2_talker.text.documents.html.parsing import Tree
from voxcpm2_talker.text.pacing import pace

MAX_INITIALS = 2  # a picture's text is read only if it stands for a paragraph's first letters
INITIAL = regex.compile(r"\p{P}?\p{Lu}")
INITIAL_CLASSES = {"dropcap", "drop-cap", "dropcaps", "initial", "lettrine"}
AFTER_THE_WORD_I = regex.compile(r"(?i)(?:was|had|have|am|[dw]id|do|[wc]ould|will|shall|can)\b")
MAX_NESTED_MARKS = 32  # each is told from prose by a search of all that it holds
REMOTE = regex.compile(r"(?i)\s*(?:[a-z][a-z0-9+.-]*:|//)")
# A chapter's entry may point at one of these. One that points at other skipped text has no chapter.
WITHIN_PROSE = {roles.PAGE_NUMBER, roles.NOTE_MARK, roles.HIDDEN}
MAY_HOLD_PROSE = set(roles.FRONT_MATTER.values())


@dataclass
class Page(Document):
    links: list[Links] = field(default_factory=list)  # one for each block
    last_anchors: set[str] = field(default_factory=set)  # the ids that no text follows


@dataclass
class _OpenBlock:
    kind: Kind
    level: int = 0
    number: int | None = None  # of an ordered list's next item


def read_tree(tree: Tree, skipped_as: str | None = None) -> Page:
    """Returns the page. With `skipped_as`, all of it is skipped for that reason."""
    if not tree.roots:
        return Page([], skipped=tree.skipped)
    title = tree.roots[0].find("head/title")
    reader = _Reader(title)
    for root in tree.roots:
        reader.read(root, skipped_as)
    page = reader.page
    page.title = None if title is None else " ".join((title.text or "").split()) or None
    page.skipped += tree.skipped
    return page


class _Reader:
    def __init__(self, title: Element | None) -> None:
        self.page = Page([])
        self._title = title
        self._line = Line()
        self._open = [_OpenBlock("paragraph")]
        self._open_marks: list[Element] = []  # possible marks that turned out to be prose
        self._open_links: list[Element] = []
        self._prefix = ""
        self._is_initial = False  # whether the last block is only a first letter
        self._follows_note = False
        self._has_ruby_base = False
        self._interrupted: list[str] = []  # the parts of the last block, if notes lay between them

    def read(self, root: Element, skipped_as: str | None) -> None:
        if skipped_as:
            self._skip(root, skipped_as)
        else:
            self._walk(root)
        self._end_block()
        self._join_interrupted()

    def _walk(self, root: Element) -> None:
        walk = etree.iterwalk(root, ("start", "end"))
        finished = None
        for event, element in walk:
            pace()
            if event == "end":
                if element is not finished:
                    self._end(element)
                self._write("" if element is root else element.tail or "")
            elif self._read_whole(element):
                walk.skip_subtree()
                finished = element
            else:
                self._start(element)

    def _read_whole(self, element: Element) -> bool:
        """Skips the element or writes it in one piece. Returns False if it must be entered."""
        if element.tag in CODE or element is self._title:
            return True
        if reason := roles.reason_to_skip(element) or self._reason_in_context(element):
            self._skip(element, reason)
            return True
        if words := ssml.quoted_in(element):
            self._write(words)
            return True
        is_shifted = element.tag in ("sup", "sub") and not ssml.is_ssml(element)
        text = formulas.on_the_line(element, self._line.recent) if is_shifted else None
        if text is None or next(element.iter("a", "img"), None) is not None:
            return False
        self._write(text)
        return True

    def _reason_in_context(self, element: Element) -> str | None:
        if element.tag == "sup" and formulas.is_note_mark(element, self._line.recent):
            return roles.NOTE_MARK
        if element.tag == "img" and len(element.get("alt", "")) > MAX_INITIALS:
            return roles.PICTURE
        if element.tag == "rt" and self._has_ruby_base:  # or else the base is a picture
            self._has_ruby_base = False
            return "ruby reading"
        return None

    def _skip(self, element: Element, reason: str) -> None:
        if reason in MAY_HOLD_PROSE:
            self._skip_front(element, reason)
            return
        note_skipped(self.page.skipped, reason, words_in(element, {self._title}))
        self._follows_note |= reason == roles.NOTE
        if element.tag in BLOCKS:
            self._line.write(" ")
        if reason in WITHIN_PROSE or element.tag == "img":
            self.page.last_anchors.update(filter(None, (each.get("id") for each in element.iter())))

    def _skip_front(self, element: Element, reason: str) -> None:
        prose = [each for each in roles.prose_in(element) if each is not element]
        note_skipped(self.page.skipped, reason, words_in(element, {*prose, self._title}))
        self._enter_mark(element)
        for each in prose:
            self._end_block()
            self._walk(each)
        self._open_marks.pop()

    def _enter_mark(self, element: Element) -> None:
        self._open_marks.append(element)
        if len(self._open_marks) > MAX_NESTED_MARKS:
            raise RequestError(
                f"the HTML nests more than the limit of {MAX_NESTED_MARKS} links, page numbers, "
                "tables of contents or parts of front matter"
            )

    def _write(self, text: str) -> None:
        self._line.write(text, bool(self._open_links))
        self._has_ruby_base = self._has_ruby_base or bool(ALPHANUMERIC.search(text))

    def _start(self, element: Element) -> None:
        tag = str(element.tag)
        if element.attrib and roles.is_searched(element):
            self._enter_mark(element)
        if tag in BLOCKS:
            self._open_block(tag, element)
        names = element.get("id"), element.get("name") if tag == "a" else None
        self.page.last_anchors.update(filter(None, names))
        if tag == "a" and "href" in element.attrib:
            self._open_links.append(element)
            self._line.links.is_local |= not REMOTE.match(element.get("href", ""))
        elif tag in ("td", "th"):
            self._line.begin_cell()
        elif tag == "ruby":
            self._has_ruby_base = False
        if tag == "img" or classes_of(element) & INITIAL_CLASSES:
            self._line.initial = element.get("alt") or mark_in(element)
        self._write(_opening_of(element) + (element.text or ""))

    def _open_block(self, tag: str, element: Element) -> None:
        self._end_block()
        outer = self._open[-1]
        if tag == "hr":
            self._add(Block("", "rule"), Links())
        if tag == "li" and outer.number is not None:
            self._prefix = f"{outer.number}. "
            outer.number += 1
        start = element.get("start", "")
        first = int(start) if start.isdecimal() and len(start) < 10 else 1
        kind = "heading" if tag == "hgroup" else KINDS.get(tag, outer.kind)
        level = HEADINGS.get(tag, outer.level or 7)
        self._open.append(_OpenBlock(kind, level, first if tag == "ol" else None))

    def _end(self, element: Element) -> None:
        for stack in self._open_marks, self._open_links:
            if stack and stack[-1] is element:
                stack.pop()
        if element.tag == "rt":
            self._has_ruby_base = False
        self._write(_closing_of(element))
        if element.tag in BLOCKS:
            self._end_block()
            self._open.pop()

    def _end_block(self) -> None:
        line, self._line = self._line, Line()
        text = line.text()
        inner = self._open[-1]
        if layout.is_separator(text) and inner.kind == "paragraph":
            self._add(Block("", "rule"), Links())
        elif text:
            block = Block(self._prefix + text, inner.kind, inner.level, self.page.last_anchors)
            self._add(block, line.links)
            self._is_initial = text == line.initial and bool(INITIAL.fullmatch(text))
            self.page.last_anchors = set()
            self._prefix = ""

    def _add(self, block: Block, links: Links) -> None:
        """Adds a block, or joins it to the initial or the unfinished sentence before it."""
        last = self.page.blocks[-1] if self.page.blocks else None
        if last is None or not last.kind == block.kind == "paragraph":
            self._append(block, links)
        elif self._is_initial and block.text[0].isalpha():
            is_word = last.text.endswith("I") and AFTER_THE_WORD_I.match(block.text)
            last.text += " " * bool(is_word) + block.text
            last.anchors |= block.anchors
        elif self._follows_note and self._continues(last, block):
            self._interrupted.append(block.text)
            last.anchors |= block.anchors
        else:
            self._append(block, links)
        self._is_initial = self._follows_note = False

    def _continues(self, last: Block, block: Block) -> bool:
        before = self._interrupted[-1] if self._interrupted else last.text
        return block.text[0].islower() and not ENDED.search(before[-20:].rstrip(",;"))

    def _append(self, block: Block, links: Links) -> None:
        self._join_interrupted()
        self.page.blocks.append(block)
        self.page.links.append(links)

    def _join_interrupted(self) -> None:
        if self._interrupted:
            self.page.blocks[-1].text = " ".join([self.page.blocks[-1].text, *self._interrupted])
            self._interrupted = []


def _opening_of(element: Element) -> str:
    """Returns the text that an opening tag stands for."""
    tag = str(element.tag)
    if ssml.is_ssml(element):
        return ssml.opening_tag(element)
    if tag == "img":
        return element.get("alt", "")
    if tag == "br" or tag in SPACED or (tag == "tspan" and {"y", "dy"} & set(element.keys())):
        return "\n"
    return formulas.around(element)[0]


def _closing_of(element: Element) -> str:
    """Returns the text that a closing tag stands for."""
    if ssml.is_ssml(element):
        return ssml.closing_tag(element)
    if element.tag in SPACED and (not element.tail or element.tail[0].isalnum()):
        return "\n"
    return formulas.around(element)[1]
