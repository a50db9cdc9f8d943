"""Reads an EPUB 2 or 3 in reading order, with the chapters of its table of contents."""

import posixpath
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urldefrag
from zipfile import BadZipFile, ZipFile

from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text.documents.decoding import decode
from voxcpm2_talker.text.documents.document import Block, Document, Skipped, mark_chapters
from voxcpm2_talker.text.documents.html import FRONT_MATTER, read_html

MAX_UNPACKED_BYTES = 32 << 20  # in all; of the pictures, only the cover is unpacked
DRM_FILES = ("META-INF/rights.xml", "META-INF/license.lcpl", "META-INF/sinf.xml")
ENCRYPTION = "META-INF/encryption.xml"
PROTECTED = "it is protected by DRM or a password, and only an unprotected copy can be read"
SKIPPED_TYPES = {*FRONT_MATTER, "toc"}  # in the guide of an EPUB 2


class Entry(NamedTuple):
    """An entry of the table of contents."""

    part: str
    anchor: str  # an id in the part, or "" for its start
    title: str


def read_epub(path: Path, encoding: str | None) -> Document:
    try:
        with ZipFile(path) as archive:
            return _Epub(archive, encoding).read()
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, etree.XMLSyntaxError) as error:
        raise RequestError(f"it is a broken EPUB: {error}") from error


class _Epub:
    def __init__(self, archive: ZipFile, encoding: str | None) -> None:
        self._archive = archive
        self._encoding = encoding
        self._bytes_left = MAX_UNPACKED_BYTES
        rootfile = self._xml("META-INF/container.xml").find(".//{*}rootfile")
        self._path = "" if rootfile is None else rootfile.get("full-path", "")
        self._package = self._xml(self._path)
        self._items = {i.get("id"): i for i in self._package.iterfind("{*}manifest/{*}item")}

    def read(self) -> Document:
        parts = list(dict.fromkeys(self._spine()))
        self._check_unlocked(parts)
        self._check_size(sum(self._size(part) for part in parts))
        book = Document([], self._metadata("title"), self._metadata("creator"), self._cover())
        skipped = self._skipped_parts()
        entries = defaultdict[str, list[Entry]](list)
        for entry in self._contents():
            entries[entry.part].append(entry)
        for part in parts:
            page = (
                Document([], skipped=[Skipped(skipped[part])])
                if part in skipped
                else self._page(part)
            )
            _mark_chapters(page.blocks, entries[part])
            book.blocks += page.blocks
            book.skipped += [Skipped(f"{posixpath.basename(part)} ({why})") for why in page.skipped]
        if sum(block.chapter is not None for block in book.blocks) < 2:
            mark_chapters(book.blocks)
        return book

    def _spine(self) -> Iterator[str]:
        for reference in self._package.iterfind("{*}spine/{*}itemref"):
            name = reference.get("idref")
            item = self._items.get(name)
            if item is None:
                raise RequestError(f"it is a broken EPUB: its manifest lacks the part {name!r:.80}")
            if not item.get("media-type", "").startswith("image/"):
                yield _resolved(self._path, item.get("href", ""))

    def _check_unlocked(self, parts: list[str]) -> None:
        """Raises if a part is encrypted. Fonts do not count: open books often obfuscate them."""
        names = set(self._archive.namelist())
        locked = set[str]()
        if ENCRYPTION in names:
            references = self._xml(ENCRYPTION).iterfind(".//{*}CipherReference")
            locked = {unquote(each.get("URI", "")) for each in references}
        elif names.intersection(DRM_FILES):
            locked = set(parts)
        if locked.intersection(parts):
            raise RequestError(PROTECTED)

    def _size(self, name: str) -> int:
        try:
            entry = self._archive.getinfo(name)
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
        with self._archive.open(name) as file:
            return file.read(size + 1)

    def _xml(self, name: str) -> Element:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, recover=True)
        root = etree.fromstring(self._bytes(name).lstrip(), parser)
        if root is None:
            raise RequestError(f"it is a broken EPUB: {name!r:.80} is not XML")
        return root

    def _page(self, part: str) -> Document:
        try:
            return read_html(decode(self._bytes(part), self._encoding))
        except RequestError as error:
            raise type(error)(f"in its part {part!r:.80}, {error}") from error

    def _metadata(self, name: str) -> str | None:
        text = self._package.findtext(f"{{*}}metadata//{{*}}{name}") or ""
        return " ".join(text.split()) or None

    def _item_with(self, property_: str) -> Element | None:
        items = self._items.values()
        return next(
            (item for item in items if property_ in item.get("properties", "").split()), None
        )

    def _cover(self) -> bytes | None:
        meta = self._package.find("{*}metadata/{*}meta[@name='cover']")
        item = self._item_with("cover-image")
        item = self._items.get(meta.get("content")) if item is None and meta is not None else item
        if item is None or item.get("media-type") not in ("image/jpeg", "image/png"):
            return None
        name = _resolved(self._path, item.get("href", ""))
        return self._bytes(name) if name in self._archive.namelist() else None

    def _skipped_parts(self) -> dict[str, str]:
        """Maps each part that is not read to its type.

        A part counts only if the guide names it whole, since the book may go on in the same part.
        """
        guide = self._package.iterfind("{*}guide/{*}reference")
        whole = (each for each in guide if "#" not in each.get("href", ""))
        skipped = {_resolved(self._path, r.get("href", "")): r.get("type", "") for r in whole}
        skipped = {part: kind for part, kind in skipped.items() if kind in SKIPPED_TYPES}
        nav = self._item_with("nav")
        if nav is not None:
            skipped[_resolved(self._path, nav.get("href", ""))] = "toc"
        return skipped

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
    return posixpath.normpath(posixpath.join(posixpath.dirname(base), unquote(urldefrag(link).url)))


def _mark_chapters(blocks: list[Block], entries: list[Entry]) -> None:
    """Starts a chapter at each entry. Of two for one block, the earlier only names a volume."""
    spoken = [block for block in blocks if block.text]
    by_anchor = {anchor: block for block in spoken for anchor in block.anchors}
    for _, anchor, title in entries:
        block = by_anchor.get(anchor) if anchor else next(iter(spoken), None)
        if block:
            block.chapter = title or block.text
