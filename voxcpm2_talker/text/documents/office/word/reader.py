"""Reads a Word file as it would print with all tracked changes accepted."""

from collections.abc import Iterator
from pathlib import Path

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text.documents.document import Document, Skipped, mark_chapters
from voxcpm2_talker.text.documents.headings import spell_numerals
from voxcpm2_talker.text.documents.office.inline import plain
from voxcpm2_talker.text.documents.office.word.body import BodyReader
from voxcpm2_talker.text.documents.office.word.numbering import Numbering
from voxcpm2_talker.text.documents.office.word.package import Package
from voxcpm2_talker.text.documents.office.word.styles import Styles
from voxcpm2_talker.text.documents.plain import HEADING

# The parts beside the body, each with the reason that is given for it.
SIDE_PARTS = {"header": "header", "footer": "footer", "footnotes": "footnote"}
SIDE_PARTS |= {"endnotes": "endnote", "comments": "comment"}
DRAWINGS = {"chart": "chart", "diagramData": "diagram"}


def read_word(path: Path) -> Document:
    package = Package(path)
    styles = Styles(package)
    numbering = Numbering(package)
    body = BodyReader(styles, numbering)
    body.read(package.document)
    blocks = body.blocks
    skipped = [*body.skipped, *_beside_the_body(package, styles, numbering)]
    if not any(block.text for block in blocks):
        found = f" ({skipped[0]!s:.100})" if skipped else ""
        raise RequestError(f"it has no text to speak, only pictures or skipped parts{found}")
    if not any(block.level for block in blocks):  # the author used no heading styles
        for block in blocks:
            if HEADING.fullmatch(block.text):
                block.kind = "heading"
                block.level = 1
    mark_chapters(blocks)
    titles = (block.text for block in blocks if block.kind == "heading" and block.level == 0)
    title = _property(package, "title") or next(titles, None)
    spell_numerals(blocks)
    return Document(blocks, title, _property(package, "creator"), skipped=skipped)


def _beside_the_body(package: Package, styles: Styles, numbering: Numbering) -> Iterator[Skipped]:
    for kind, reason in SIDE_PARTS.items():
        for part in package.parts(kind):
            reader = BodyReader(styles, numbering)
            reader.read(part, reason)
            yield from reader.skipped
    for kind, reason in DRAWINGS.items():
        for part in package.parts(kind):
            texts = ("".join(map(str, each.itertext())) for each in part.iter("{*}p", "{*}v"))
            yield Skipped(reason, plain(" ".join(texts)))


def _property(package: Package, name: str) -> str | None:
    texts = (each.text or "" for each in package.find_all("core-properties", f"{{*}}{name}"))
    return plain(next(texts, "")) or None
