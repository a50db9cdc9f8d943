"""Reads an EPUB 2 or 3 in reading order, with the chapters of its table of contents."""

import posixpath
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote, urldefrag
from zipfile import BadZipFile, ZipFile, ZipInfo

from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text.documents.cover import as_jpeg_or_png
from voxcpm2_talker.text.documents.decoding import decode_markup
from voxcpm2_talker.text.documents.document import Block, Document, Skipped, mark_chapters
from voxcpm2_talker.text.documents.gutenberg import skip_licence
from voxcpm2_talker.text.documents.headings import CONTENTS, spell_numerals
from voxcpm2_talker.text.documents.html import read_html
from voxcpm2_talker.text.documents.html.parsing import parse
from voxcpm2_talker.text.documents.html.reader import Page, read_tree
from voxcpm2_talker.text.documents.html.roles import FRONT_MATTER, PICTURE

MAX_UNPACKED_BYTES = 32 << 20  # in all; of the pictures, only the cover is unpacked
DRM_FILES = ("META-INF/rights.xml", "META-INF/license.lcpl", "META-INF/sinf.xml")
ENCRYPTION = "META-INF/encryption.xml"
PROTECTED = "it is protected by DRM or a password, and only an unprotected copy can be read"
GUIDE_TYPES = FRONT_MATTER | {"toc": CONTENTS}  # in an EPUB 2
MAX_GUIDED_CHARACTERS = 5000  # in a longer part, the book goes on after what the guide names
UTF_8_NAME = 0x800  # a zip entry's flag


class Entry(NamedTuple):
    """An entry of the table of contents."""

    part: str
    anchor: str  # an id in the part, or "" for its start
    title: str


class Part(NamedTuple):
    """An item of the spine."""

    is_picture: bool
    skipped_as: str | None


def read_epub(path: Path, encoding: str | None) -> Document:
    try:
        with ZipFile(path) as archive:
            return _Epub(archive, encoding).read()
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, etree.XMLSyntaxError) as error:
        raise RequestError(f"it is a broken EPUB: {error}") from error


class _Epub:
    def __init__(self, archive: ZipFile, encoding: str | None) -> None:
        self._archive = archive
        self._files = {_name_of(each): each for each in archive.infolist()}
        self._encoding = encoding
        self._bytes_left = MAX_UNPACKED_BYTES
        rootfile = self._xml("META-INF/container.xml").find(".//{*}rootfile")
        self._path = "" if rootfile is None else normalize("NFC", rootfile.get("full-path", ""))
        self._package = self._xml(self._path)
        self._items = {i.get("id"): i for i in self._package.iterfind("{*}manifest/{*}item")}

    def read(self) -> Document:
        spine = self._spine()
        texts = [name for name, part in spine.items() if not part.is_picture]
        self._check_unlocked(texts)
        self._check_size(sum(map(self._size, texts)))
        book = Document([], self._metadata("title"), self._metadata("creator"))
        self._add_cover(book)
        guide = self._guide()
        chapters = _Chapters(self._contents())
        for name, part in spine.items():
            page = Page([]) if part.is_picture else self._page(name, part, guide.get(name))
            chapters.mark(name, page, is_skipped=bool(part.skipped_as) or name in guide)
            book.blocks += page.blocks
            book.skipped += page.skipped
        skip_licence(book)
        if sum(block.chapter is not None for block in book.blocks) < 2:
            mark_chapters(book.blocks)
        spell_numerals(book.blocks)
        return book

    def _spine(self) -> dict[str, Part]:
        parts: dict[str, Part] = {}
        for reference in self._package.iterfind("{*}spine/{*}itemref"):
            name = reference.get("idref")
            item = self._items.get(name)
            if item is None:
                raise RequestError(f"it is a broken EPUB: its manifest lacks the part {name!r:.80}")
            kind = item.get("media-type", "")
            reason = "outside the reading order" if reference.get("linear") == "no" else None
            part = Part(
                is_picture=kind.startswith("image/") and "svg" not in kind,
                skipped_as=CONTENTS if "nav" in item.get("properties", "").split() else reason,
            )
            parts.setdefault(_resolved(self._path, item.get("href", "")), part)
        return parts

    def _check_unlocked(self, parts: list[str]) -> None:
        """Raises if a part is encrypted. Fonts do not count: open books often obfuscate them."""
        names = set(self._files)
        locked = set[str]()
        if ENCRYPTION in names:
            references = self._xml(ENCRYPTION).iterfind(".//{*}CipherReference")
            locked = {_resolved("", each.get("URI", "")) for each in references}
        elif names.intersection(DRM_FILES):
            locked = set(parts)
        if locked.intersection(parts):
            raise RequestError(PROTECTED)

    def _size(self, name: str) -> int:
        try:
            entry = self._files[name]
        except KeyError:
            raise RequestError(f"it is a broken EPUB: it has no {name!r:.80}") from None
        if entry.flag_bits & 1:
            raise RequestError(PROTECTED)
        return entry.file_size

    def _check_size(self, size: int) -> None:
        if size > self._bytes_left:
            raise TooLongError(
                f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MB"
            )

    def _bytes(self, name: str) -> bytes:
        """Returns a file of the archive. Unpacks no more than its stated size."""
        size = self._size(name)
        self._check_size(size)
        self._bytes_left -= size
        with self._archive.open(self._files[name]) as file:
            return file.read(size + 1)

    def _xml(self, name: str) -> Element:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, recover=True)
        root = etree.fromstring(self._bytes(name).lstrip(), parser)
        if root is None:
            raise RequestError(f"it is a broken EPUB: {name!r:.80} is not XML")
        return root

    def _page(self, name: str, part: Part, guided_as: str | None) -> Page:
        try:
            source = decode_markup(self._bytes(name), self._encoding)
            if part.skipped_as:
                return read_tree(parse(source), part.skipped_as)
            page = read_html(source)
            if guided_as and page.length <= MAX_GUIDED_CHARACTERS:
                return read_tree(parse(source), guided_as)
            return page
        except RequestError as error:
            raise type(error)(f"in its part {name!r:.80}, {error}") from error

    def _metadata(self, name: str) -> str | None:
        text = self._package.findtext(f"{{*}}metadata//{{*}}{name}") or ""
        return " ".join(text.split()) or None

    def _item_with(self, property_: str) -> Element | None:
        items = self._items.values()
        return next(
            (item for item in items if property_ in item.get("properties", "").split()), None
        )

    def _add_cover(self, book: Document) -> None:
        meta = self._package.find("{*}metadata/{*}meta[@name='cover']")
        item = self._item_with("cover-image")
        item = self._items.get(meta.get("content")) if item is None and meta is not None else item
        if item is None or not item.get("media-type", "").startswith("image/"):
            return
        name = _resolved(self._path, item.get("href", ""))
        book.cover = as_jpeg_or_png(self._bytes(name)) if name in self._files else None
        if book.cover is None:
            book.skipped.append(Skipped("cover that is missing or cannot be converted", name))

    def _guide(self) -> dict[str, str]:
        """Maps each part that the guide names as front matter to the reason for skipping it.

        A part counts only if the guide names it whole, since the book may go on in the same part.
        """
        return {
            _resolved(self._path, each.get("href", "")): GUIDE_TYPES[each.get("type", "")]
            for each in self._package.iterfind("{*}guide/{*}reference")
            if "#" not in each.get("href", "") and each.get("type") in GUIDE_TYPES
        }

    def _contents(self) -> list[Entry]:
        spine = self._package.find("{*}spine")
        ncx = None if spine is None else self._items.get(spine.get("toc"))
        nav = self._item_with("nav")
        item = ncx if nav is None else nav
        if item is None:
            return []
        name = _resolved(self._path, item.get("href", ""))
        root = self._xml(name)
        return [
            Entry(_resolved(name, link), unquote(urldefrag(link).fragment), " ".join(title.split()))
            for link, title in (_in_ncx(root) if nav is None else _in_nav(root))
        ]


def _in_ncx(root: Element) -> Iterator[tuple[str, str]]:
    for point in root.iterfind("{*}navMap//{*}navPoint"):
        if (content := point.find("{*}content")) is not None:
            yield content.get("src", ""), point.findtext("{*}navLabel/{*}text") or ""


def _in_nav(root: Element) -> Iterator[tuple[str, str]]:
    for nav in root.iterfind(".//{*}nav"):
        if any({"toc", "doc-toc"} & set(value.split()) for value in nav.values()):
            for link in nav.iterfind(".//{*}a"):
                yield link.get("href", ""), "".join(map(str, link.itertext()))


def _resolved(base: str, link: str) -> str:
    path = posixpath.join(posixpath.dirname(base), unquote(urldefrag(link).url))
    return normalize("NFC", posixpath.normpath(path))


def _name_of(entry: ZipInfo) -> str:
    """Returns a file's name. In an EPUB it is UTF-8, even if the archive does not say so."""
    name = entry.filename
    if not entry.flag_bits & UTF_8_NAME:
        name = name.encode("cp437", "replace").decode(errors="replace")
    return normalize("NFC", name)


class _Chapters:
    """Starts a chapter at each entry of the table of contents, part by part."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = defaultdict[str, list[Entry]](list)
        for entry in entries:
            self._entries[entry.part].append(entry)
        self._waiting: str | None = None  # the title of an entry that points at a picture

    def mark(self, part: str, page: Page, is_skipped: bool) -> None:
        """Of two entries for one block, the earlier only names a volume."""
        spoken = [block for block in page.blocks if block.text]
        by_anchor: dict[str, Block] = {each: block for block in spoken for each in block.anchors}
        if spoken:
            by_anchor[""] = spoken[0]
            spoken[0].chapter = self._waiting
            self._waiting = None
        has_no_words = not is_skipped and all(each.reason == PICTURE for each in page.skipped)
        for _, anchor, title in self._entries[part]:
            if block := by_anchor.get(anchor):
                block.chapter = title or block.text
            elif (anchor in page.last_anchors) if anchor else has_no_words:
                self._waiting = title or None
