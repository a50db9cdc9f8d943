"""Reads an HTML file. Of a page that was saved from a site, only the main text is spoken.

Trafilatura finds that text. Its result only chooses among our own blocks, so the page is read by
the same rules as any other, and whatever is left out can be listed.
"""

import warnings
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import regex
from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.text.documents.decoding import decode_markup, read_bytes
from voxcpm2_talker.text.documents.document import Document, mark_chapters, note_skipped
from voxcpm2_talker.text.documents.gutenberg import skip_licence
from voxcpm2_talker.text.documents.headings import spell_numerals
from voxcpm2_talker.text.documents.html.contents import skip_contents
from voxcpm2_talker.text.documents.html.elements import CODE, labels_of
from voxcpm2_talker.text.documents.html.parsing import parse
from voxcpm2_talker.text.documents.html.reader import Page, read_tree

SECTIONS = {"main", "article", "section", "aside", "blockquote", "figure", "li"}
LANDMARKS = {"header": "banner", "footer": "contentinfo"}
MENU_LINKS = 3  # before the first prose, these show a site
SCRIPTED_MENU_LINKS = 10  # as these do anywhere on a page with scripts
PROSE_CHARACTERS = 100
MAX_ELEMENTS = 30_000  # Trafilatura's time grows faster than the page
RUN = 4  # words in a row by which a block is found in the main text
SURE_WORDS = 10  # a shorter block may be in the main text and also in a menu
WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\p{L}\p{N}]+")
LETTER = regex.compile(r"\p{L}")


def read_html_file(path: Path, encoding: str | None) -> Document:
    tree = parse(decode_markup(read_bytes(path), encoding))
    main_text = None
    if tree.roots:
        root = tree.roots[0]
        main_text = _main_text(root) if _is_from_a_site(root) else None
        _label_landmarks(root)
    page = read_tree(tree)
    skip_contents(page)
    if main_text:
        _keep_only(page, main_text)
    skip_licence(page)
    mark_chapters(page.blocks)
    spell_numerals(page.blocks)
    return Document(page.blocks, page.title, skipped=page.skipped)


def _label_landmarks(root: Element) -> None:
    """Gives a site's header and footer their roles. A book's title may be in a header too."""
    has_main = any(map(_is_main, root.iter()))
    walk = etree.iterwalk(root, ("start",))
    for _, element in walk:
        role = LANDMARKS.get(str(element.tag))
        if role or element.tag in SECTIONS or _is_main(element):
            walk.skip_subtree()
        if role and not any(map(_is_main, element.iter())):
            controls = sum(_leaves_the_page(each) for each in element.iter("a", "button"))
            signs = controls + has_main + (has_main and element.tag == "footer")
            if signs >= 2:
                element.set("role", role)


def _is_main(element: Element) -> bool:
    return element.tag in ("main", "article") or (
        "role" in element.attrib and "main" in labels_of(element)
    )


def _leaves_the_page(control: Element) -> bool:
    return control.tag == "button" or not control.get("href", "#").startswith("#")


def _is_from_a_site(root: Element) -> bool:
    """Whether the page has a menu: links to other pages that stand in no sentence."""
    links = early_links = 0
    has_prose = has_scripts = False
    for count, element in enumerate(root.iter()):
        if count == MAX_ELEMENTS:
            return False
        has_scripts |= element.tag == "script"
        if element.tag == "a" and _leaves_the_page(element) and _stands_alone(element):
            links += 1
            early_links += not has_prose
        text = "" if element.tag in (*CODE, "title") else element.text or ""
        has_prose |= len(text.strip()) > PROSE_CHARACTERS
    return early_links >= MENU_LINKS or (has_scripts and links >= SCRIPTED_MENU_LINKS)


def _stands_alone(link: Element) -> bool:
    previous = link.getprevious()
    parent = link.getparent()
    before = previous.tail if previous is not None else None if parent is None else parent.text
    is_picture = not link.text and link.find("img") is not None
    return not is_picture and not LETTER.search(f"{before or ''}{link.tail or ''}")


def _main_text(root: Element) -> str | None:
    with warnings.catch_warnings(action="ignore"):  # that its downloader lacks SOCKS
        import trafilatura

    source = etree.tostring(root, method="html", encoding="unicode")
    return trafilatura.extract(source, include_comments=False, favor_recall=True)


def _keep_only(page: Page, main_text: str) -> None:
    """Skips the blocks around the main text, and the links inside it that are no part of it."""
    lines = {tuple(_words(line)) for line in main_text.splitlines()}
    runs = set(_runs(_words(main_text)))
    is_found = []
    sure = []
    for at, block in enumerate(page.blocks):
        words = _words(block.text)
        hits = [run in runs for run in _runs(words)]
        is_found.append(tuple(words) in lines or 2 * sum(hits) > len(hits))
        if is_found[at] and len(words) >= SURE_WORDS and page.links[at].has_other_words:
            sure.append(at)
    if not sure:
        return
    start = sure[0]
    while start > 0 and (is_found[start - 1] or page.blocks[start - 1].kind == "heading"):
        start -= 1
    end = sure[-1] + 1
    while end < len(is_found) and is_found[end]:
        end += 1
    headline = _headline(page, sure[0])

    def is_kept(at: int) -> bool:
        is_text = page.links[at].has_other_words or page.blocks[at].kind == "heading"
        return at == headline or (start <= at < end and (is_found[at] or is_text))

    blocks = []
    for keeps, group in groupby(range(len(page.blocks)), is_kept):
        run = [page.blocks[at] for at in group]
        if keeps:
            blocks += run
        else:
            note_skipped(page.skipped, "outside the main text", " ".join(b.text for b in run))
    page.blocks = blocks


def _headline(page: Page, end: int) -> int | None:
    """Returns the index of the last top-level heading before `end`, which Trafilatura may omit."""
    headings = (at for at in reversed(range(end)) if page.blocks[at].kind == "heading")
    return next((at for at in headings if page.blocks[at].level == 1), None)


def _words(text: str) -> list[str]:
    return WORD.findall(text.casefold())


def _runs(words: list[str]) -> Iterator[int]:
    return (hash(tuple(words[at : at + RUN])) for at in range(len(words) - RUN + 1))
