"""An EPUB 2 or 3: its parts in reading order, with chapters from its table of contents."""

import posixpath
import zlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urldefrag
from zipfile import BadZipFile, ZipFile

from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text.documents.decoding import decode
from voxcpm2_talker.text.documents.document import Block, Document, mark_chapters
from voxcpm2_talker.text.documents.html import FRONT_MATTER, read_html

MAX_UNPACKED_BYTES = 32 << 20  # of all that is read, which leaves out pictures but for the cover
LOCKS = ("META-INF/rights.xml", "META-INF/license.lcpl", "META-INF/sinf.xml")
PROTECTED = "it is protected by DRM or a password, and only an unprotected copy can be read"
UNREAD = {*FRONT_MATTER, "toc"}  # as types in the guide of an EPUB 2

Entry = tuple[str, str, str]  # of the table of contents: a part, an id in it, and a title


def read_epub(path: Path, encoding: str | None) -> Document:
    try:
        with ZipFile(path) as archive:
            return _Epub(archive, encoding).read()
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, etree.XMLSyntaxError) as error:
        raise RequestError(f"it is a broken EPUB: {error}") from error


class _Epub:
    def __init__(self, archive: ZipFile, encoding: str | None) -> None:
        self._archive, self._encoding, self._room = archive, encoding, MAX_UNPACKED_BYTES
        rootfile = self._xml("META-INF/container.xml").find(".//{*}rootfile")
        self._path = "" if rootfile is None else rootfile.get("full-path", "")
        self._package = self._xml(self._path)
        self._items = {i.get("id"): i for i in self._package.iterfind("{*}manifest/{*}item")}

    def read(self) -> Document:
        parts = list(dict.fromkeys(self._spine()))
        self._check_unlocked(parts)
        self._check_size(sum(self._size(part) for part in parts))
        book = Document([], self._stated("title"), self._stated("creator"), self._cover())
        unread, entries = self._unread(), self._contents()
        for part in parts:
            page = Document([], skipped=[unread[part]]) if part in unread else self._page(part)
            _mark(page.blocks, [entry for entry in entries if entry[0] == part])
            book.blocks += page.blocks
            book.skipped += [f"{posixpath.basename(part)} ({why})" for why in page.skipped]
        if sum(block.chapter is not None for block in book.blocks) < 2:
            mark_chapters(book.blocks)
        return book

    def _spine(self) -> Iterator[str]:
        for reference in self._package.iterfind("{*}spine/{*}itemref"):
            if (item := self._items.get(name := reference.get("idref"))) is None:
                raise RequestError(f"it is a broken EPUB: its manifest lacks the part {name!r:.80}")
            if not item.get("media-type", "").startswith("image/"):
                yield _resolved(self._path, item.get("href", ""))

    def _check_unlocked(self, parts: list[str]) -> None:
        """Fonts are often obfuscated in a book that is not protected."""
        names, locked = set(self._archive.namelist()), set[str]()
        if (name := "META-INF/encryption.xml") in names:
            references = self._xml(name).iterfind(".//{*}CipherReference")
            locked = {unquote(each.get("URI", "")) for each in references}
        elif names.intersection(LOCKS):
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
        if size > self._room:
            raise TooLongError(
                f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MB"
            )

    def _bytes(self, name: str) -> bytes:
        """No more than the stated size is unpacked, whatever the entry holds."""
        self._check_size(size := self._size(name))
        self._room -= size
        with self._archive.open(name) as file:
            return file.read(size + 1)

    def _xml(self, name: str) -> Element:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, recover=True)
        if (root := etree.fromstring(self._bytes(name).lstrip(), parser)) is None:
            raise RequestError(f"it is a broken EPUB: {name!r:.80} is not XML")
        return root

    def _page(self, part: str) -> Document:
        try:
            return read_html(decode(self._bytes(part), self._encoding))
        except RequestError as error:
            raise type(error)(f"in its part {part!r:.80}, {error}") from error

    def _stated(self, name: str) -> str | None:
        text = self._package.findtext(f"{{*}}metadata//{{*}}{name}") or ""
        return " ".join(text.split()) or None

    def _having(self, quality: str) -> Element | None:
        items = self._items.values()
        return next((item for item in items if quality in item.get("properties", "").split()), None)

    def _cover(self) -> bytes | None:
        meta = self._package.find("{*}metadata/{*}meta[@name='cover']")
        item = self._having("cover-image")
        item = self._items.get(meta.get("content")) if item is None and meta is not None else item
        if item is None or item.get("media-type") not in ("image/jpeg", "image/png"):
            return None
        name = _resolved(self._path, item.get("href", ""))
        return self._bytes(name) if name in self._archive.namelist() else None

    def _unread(self) -> dict[str, str]:
        """The guide may point into a part that goes on with the book itself."""
        guide = self._package.iterfind("{*}guide/{*}reference")
        whole = (each for each in guide if "#" not in each.get("href", ""))
        unread = {_resolved(self._path, r.get("href", "")): r.get("type", "") for r in whole}
        unread = {part: kind for part, kind in unread.items() if kind in UNREAD}
        if (nav := self._having("nav")) is not None:
            unread[_resolved(self._path, nav.get("href", ""))] = "toc"
        return unread

    def _contents(self) -> list[Entry]:
        spine = self._package.find("{*}spine")
        ncx = None if spine is None else self._items.get(spine.get("toc"))
        if (item := nav if (nav := self._having("nav")) is not None else ncx) is None:
            return []
        root = self._xml(name := _resolved(self._path, item.get("href", "")))
        return [
            (_resolved(name, link), unquote(urldefrag(link).fragment), " ".join(title.split()))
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


def _mark(blocks: list[Block], entries: list[Entry]) -> None:
    """Of two entries for one place, the later is the chapter and the earlier its volume."""
    spoken = [block for block in blocks if block.text]
    places = {anchor: block for block in spoken for anchor in block.anchors}
    for _, anchor, title in entries:
        if block := places.get(anchor) if anchor else next(iter(spoken), None):
            block.chapter = title or block.text
