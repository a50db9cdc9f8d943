"""Says what kind of text an HTML element holds, and extracts that text."""

from collections.abc import Collection
from itertools import islice

from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.text.documents.document import Kind
from voxcpm2_talker.text.pacing import pace

HEADINGS = {f"h{level}": level for level in range(1, 7)}
KINDS: dict[str, Kind] = dict.fromkeys(HEADINGS, "heading")
KINDS |= dict.fromkeys(("li", "tr", "dt"), "item")
BLOCKS = {*KINDS, "address", "article", "aside", "blockquote", "body", "caption", "center", "dd"}
BLOCKS |= {"details", "div", "dl", "figcaption", "figure", "footer", "header", "hgroup", "hr"}
BLOCKS |= {"main", "ol", "p", "pre", "section", "summary", "table", "ul"}
BLOCKS |= {"fieldset", "legend", "dialog", "foreignobject"}
# These are no blocks, but their text never continues the word before them.
SPACED = {"button", "option", "textarea", "text", "nav", "form", "title", "desc"}
CODE = {"script", "style"}
MAX_MARK_ELEMENTS = 12


def name_of(element: Element) -> str:
    """Returns the tag without a prefix, such as the "m:" of MathML in an EPUB."""
    return str(element.tag).rpartition(":")[2]


def labels_of(element: Element) -> set[str]:
    """Returns the values of `epub:type` and `role`."""
    written = " ".join(element.get(name, "") for name in ("epub:type", "role"))
    return {label.removeprefix("doc-") for label in written.lower().split()}


def classes_of(element: Element) -> set[str]:
    return set(element.get("class", "").lower().split())


def mark_in(element: Element) -> str:
    """Returns the text of an element that is small enough to be a mark or a number, or else ""."""
    if next(islice(element.iter(), MAX_MARK_ELEMENTS, None), None) is not None:
        return ""
    return "".join(map(str, element.itertext())).strip()


def words_in(root: Element, without: Collection[Element | None]) -> str:
    """Returns the element's text and the descriptions of its pictures."""
    pieces = []
    walk = etree.iterwalk(root, ("start", "end"))
    for event, element in walk:
        pace()
        if element.tag in BLOCKS or element.tag in SPACED or element.tag in ("br", "td", "th"):
            pieces.append(" ")
        if event == "end":
            pieces.append("" if element is root else element.tail or "")
        elif element.tag in CODE or element in without:
            walk.skip_subtree()
            pieces.append(" ")
        else:
            pieces.append(f" {element.get('alt', '')} " if element.tag == "img" else "")
            pieces.append(element.text or "")
    return "".join(pieces)
