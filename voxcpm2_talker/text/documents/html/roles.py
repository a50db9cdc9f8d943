"""Decides which elements of a page are not spoken, and names the reason.

A tag, an `epub:type` or a `role` is trusted. A class counts only if the content agrees with it,
because style sheets give names such as "toc" or "pagebreak" to prose too.
"""

from itertools import islice

import regex
from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.text.documents import gutenberg
from voxcpm2_talker.text.documents.headings import CONTENTS
from voxcpm2_talker.text.documents.html.elements import (
    BLOCKS,
    CODE,
    HEADINGS,
    classes_of,
    labels_of,
    mark_in,
    name_of,
)

NOTE = "note"
NOTE_MARK = "note mark"
PICTURE = "picture"
PAGE_NUMBER = "page number"
HIDDEN = "hidden text"
FRONT = "front matter"

# Not "head": without a <body> tag, libxml2 leaves HTML5's elements, such as <main>, inside it.
TAGS = {"title": "title", "nav": "navigation", "select": "menu", "rp": "ruby reading"}
TAGS |= dict.fromkeys(("template", "noscript", "iframe", "noembed"), HIDDEN)
TAGS |= dict.fromkeys(("annotation", "annotation-xml"), "formula source")
TAGS |= dict.fromkeys(("desc", "metadata"), PICTURE)  # in SVG
TEXTLESS = {*TAGS, *CODE}

FRONT_MATTER = {"cover": "cover", "copyright-page": "copyright page", "imprint": "imprint"}
FRONT_MATTER |= dict.fromkeys(("titlepage", "title-page", "halftitlepage"), "title page")
FRONT_MATTER |= {"colophon": "colophon", "seriespage": "series page"}
FRONT_MATTER |= {"loi": "list of illustrations", "lot": "list of tables"}
PROSE_IN_FRONT = {"preface", "foreword", "introduction", "prologue", "epigraph", "dedication"}
NOTES = {"footnote", "footnotes", "endnote", "endnotes", "rearnote", "rearnotes"}
NOTE_MARKS = {"noteref", "backlink", "footnote-ref", "footnote-backref", "fnanchor", "headerlink"}
NAVIGATION = dict.fromkeys(("navigation", "landmarks", "page-list", "pagelist"), "navigation")
NAVIGATION["toc"] = CONTENTS
LABELS = FRONT_MATTER | NAVIGATION | dict.fromkeys(NOTES, NOTE)
LABELS |= dict.fromkeys(NOTE_MARKS, NOTE_MARK) | {"pagebreak": PAGE_NUMBER, "pagenum": PAGE_NUMBER}
LABELS |= {"banner": "site header", "contentinfo": "site footer"}
LINE_NUMBERS = {"lnum", "ln", "lineno", "linenum", "linenumber", "line-number", "line-num"}
LINE_NUMBERS |= {"versenum", "verse-num", "verse-number"}
GUTENBERG_LICENCE = "pg-boilerplate"  # a class that only Project Gutenberg's own tools write
SEARCHED_CLASSES = {*NOTE_MARKS, *NAVIGATION, "pagebreak", "pagenum"}

MARK = regex.compile(r"[\[(]?(?:[0-9]{1,4}|[*†‡§↩\ufe0e]{1,3}|[a-z])[\])]?|\[[A-Z]\]")
PAGE = regex.compile(
    r"(?i:[\[({]?(?:p|pg|page)\b\.?\s*|[\[({])(?:\d{1,4}|(?i:[ivxlc]{1,8}))[\])}]?|\d{1,4}|[ivx]{1,8}"
)
LINE = regex.compile(r"[\[(]?\d{1,5}[\]).]?")
HIDING_STYLE = regex.compile(r"(?i)(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden)")
LETTER = regex.compile(r"\p{L}")
NOTE_LOOKAHEAD = 30  # elements in which a note's link back to its mark is looked for


def reason_to_skip(element: Element) -> str | None:
    reason = TAGS.get(name_of(element))
    if not element.attrib:
        return reason
    labels = labels_of(element)
    if labelled := labels & LABELS.keys():
        return LABELS[min(labelled)]
    if "frontmatter" in labels and not prose_in(element):
        return FRONT
    if _is_hidden(element):
        return HIDDEN
    return reason or (NOTE_MARK if _is_note_mark(element) else _reason_by_class(element))


def is_searched(element: Element) -> bool:
    """Whether the element's content is searched to tell if it is spoken."""
    is_labelled = classes_of(element) & SEARCHED_CLASSES or "frontmatter" in labels_of(element)
    return bool(is_labelled) or _is_internal_link(element)


def prose_in(root: Element) -> list[Element]:
    """Returns the outermost parts of front matter that are spoken, such as a dedication."""
    found = []
    walk = etree.iterwalk(root, ("start",))
    for _, element in walk:
        if labels_of(element) & PROSE_IN_FRONT:
            found.append(element)
            walk.skip_subtree()
    return found


def _is_hidden(element: Element) -> bool:
    # A page may hide itself until its scripts have run, and a formula in favour of its picture.
    if element.tag in ("html", "body") or (len(element) and name_of(element[0]) == "math"):
        return False
    if element.get("hidden") not in (None, "until-found"):
        return True
    # On a block, `aria-hidden` mostly means that a dialog was open when the page was saved.
    is_decoration = element.get("aria-hidden") == "true" and element.tag in ("span", "a", "svg")
    return is_decoration or bool(HIDING_STYLE.search(element.get("style", "")))


def _reason_by_class(element: Element) -> str | None:
    classes = classes_of(element)
    if not classes or element.tag in HEADINGS:
        return None
    if GUTENBERG_LICENCE in classes:
        return gutenberg.LICENCE
    if classes & NAVIGATION.keys() and _is_only_links(element):
        return NAVIGATION[min(classes & NAVIGATION.keys())]
    # On a block, "pagebreak" starts a new page, and a number in it may be the chapter's.
    if "pagenum" in classes or ("pagebreak" in classes and element.tag not in BLOCKS):
        return PAGE_NUMBER if PAGE.fullmatch(mark_in(element)) else None
    if classes & LINE_NUMBERS and LINE.fullmatch(mark_in(element)):
        return "line number"
    if classes & NOTE_MARKS and (mark := mark_in(element)):
        is_mark = MARK.fullmatch(mark) or (len(mark) < 10 and not LETTER.search(mark))
        return NOTE_MARK if is_mark else None
    return NOTE if classes & NOTES and element.tag in BLOCKS and _links_back(element) else None


def _is_internal_link(element: Element) -> bool:
    return element.tag == "a" and "#" in element.get("href", "")


def _links_back(note: Element) -> bool:
    links = filter(_is_internal_link, islice(note.iter(), NOTE_LOOKAHEAD))
    return note.tag != "body" and any(MARK.fullmatch(mark_in(link).rstrip(".")) for link in links)


def _is_note_mark(element: Element) -> bool:
    """Whether the element is an internal link that is raised or in brackets, and has no word."""
    if not _is_internal_link(element):
        return False
    text = mark_in(element)
    parent = element.getparent()
    is_raised = element.find("sup") is not None or (parent is not None and parent.tag == "sup")
    return bool(MARK.fullmatch(text)) and (is_raised or not text.isalnum())


def _is_only_links(element: Element) -> bool:
    """Whether the element has links, and no words outside them other than a heading's."""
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
