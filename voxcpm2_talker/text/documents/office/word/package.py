"""Opens the parts of a Word file that hold text, within a limit on their size."""

import re
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from docx.opc.package import OpcPackage
from docx.opc.part import Part, XmlPart
from docx.oxml.parser import parse_xml
from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.errors import RequestError, TooLongError

MAX_XML_BYTES = 64 << 20  # unpacked, in all
MAX_PARTS = 5000  # of XML; python-docx compares each with all before it
W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
# The relationships that lead to text, by the last word of their type.
TEXT_PARTS = {"officeDocument", "core-properties", "styles", "numbering", "header", "footer"}
TEXT_PARTS |= {"footnotes", "endnotes", "comments", "chart", "diagramData"}
STRICT_NAMESPACE = re.compile(rb'(?<=")http://purl\.oclc\.org/ooxml/(\w+)/')
USUAL_NAMESPACE = rb"http://schemas.openxmlformats.org/\1/2006/"
NOT_WORD = "it is a zip archive, but not a Word file; save it as .docx"
ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


class Package:
    """The XML of a Word file: its body, and the parts that the body refers to."""

    def __init__(self, path: Path) -> None:
        self._parts: dict[str, list[Element]] = {}
        try:
            package = OpcPackage.open(_without_media(path))
            main = package.main_document_part
            for link in (*package.rels.values(), *main.rels.values()):
                parts = self._parts.setdefault(_kind(link.reltype), [])
                parts.append(_xml(link.target_part))
        except RequestError:
            raise
        # python-docx raises the last four for a missing part or attribute.
        except (
            *ZIP_ERRORS,
            etree.LxmlError,
            KeyError,
            ValueError,
            AttributeError,
            TypeError,
        ) as error:
            raise RequestError(f"it is a broken Word file: {error!s:.200}") from error
        self.document = self._parts["officeDocument"][0]
        if self.document.tag != f"{W}document":
            raise RequestError(NOT_WORD)

    def parts(self, kind: str) -> list[Element]:
        return self._parts.get(kind, [])

    def find_all(self, kind: str, path: str) -> Iterator[Element]:
        for part in self.parts(kind):
            yield from part.iterfind(path)


def value(element: Element | None, *path: str) -> str | None:
    """Returns the `w:val` of the descendant at `path`: "" if it has none, None if it is absent."""
    for name in path:
        element = None if element is None else next(element.iterchildren(W + name), None)
    return None if element is None else element.get(f"{W}val", "")


def number(text: str | None, default: int) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 10 else default


def _kind(relationship_type: str) -> str:
    return relationship_type.rpartition("/")[2]


def _xml(part: Part) -> Element:
    return part.element if isinstance(part, XmlPart) else parse_xml(part.blob)


def _without_media(path: Path) -> BytesIO:
    """Returns a copy of the archive with only its XML. python-docx would unpack every picture."""
    copy = BytesIO()
    with ZipFile(path) as source, ZipFile(copy, "w") as target:
        if "[Content_Types].xml" not in source.namelist():
            raise RequestError(NOT_WORD)
        named = {each.filename: each for each in source.infolist()}
        entries = [each for name, each in named.items() if name.endswith((".xml", ".rels"))]
        if any(each.flag_bits & 1 for each in entries):
            raise RequestError("it is protected by a password; save a copy without one")
        if len(entries) > MAX_PARTS:
            raise TooLongError(f"it has more than the limit of {MAX_PARTS} XML parts")
        if sum(each.file_size for each in entries) > MAX_XML_BYTES:
            raise TooLongError(
                f"its XML unpacks to more than the limit of {MAX_XML_BYTES >> 20} MB"
            )
        for entry in entries:
            with source.open(entry) as file:
                data = STRICT_NAMESPACE.sub(USUAL_NAMESPACE, file.read(entry.file_size + 1))
            is_links = entry.filename.endswith(".rels")
            target.writestr(entry.filename, _links_to_text(data) if is_links else data)
    return copy


def _links_to_text(relationships: bytes) -> bytes:
    root = parse_xml(relationships)
    for link in list(root):
        if _kind(link.get("Type", "")) not in TEXT_PARTS or link.get("TargetMode") == "External":
            root.remove(link)
    return etree.tostring(root)
