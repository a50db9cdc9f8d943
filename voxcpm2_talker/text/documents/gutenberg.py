"""Finds the licence that Project Gutenberg puts before and after each of its books."""

from collections.abc import Iterator

import regex

from voxcpm2_talker.text.documents.document import Document, note_skipped

LICENCE = "Project Gutenberg licence"
MARKER = regex.compile(
    r"(?i)(?P<start>\*{3} ?START OF TH(?:E|IS) PROJECT GUTENBERG[^*]{1,300}\*{3}"
    r"|\*END\* ?THE SMALL PRINT![^\r\n]{0,80}\*END\*)"
    r"|\*{3} ?END OF TH(?:E|IS) PROJECT GUTENBERG"
    r"|(?<![^\r\n]) *+End of (?:the |this )?Project Gutenberg(?:['\u2019]s| E-?(?:book|text))"
)
FIELD = r"(?<![^\r\n]){}: ++([^\r\n]++)"


def split_licence(text: str) -> Iterator[tuple[str, bool]]:
    """Yields the text in pieces, each with whether it is licence. A file may hold several books."""
    start = 0
    has_ended = False
    for marker in MARKER.finditer(text):
        if marker["start"]:
            yield text[start : marker.end()], True
            start = marker.end()
        elif not has_ended:
            yield text[start : marker.start()], False
            start = marker.start()
        has_ended = not marker["start"]
    yield text[start:], has_ended


def field_of(licence: str, name: str) -> str | None:
    """Returns a value of the header, such as the book's "Title"."""
    field = regex.search(FIELD.format(name), licence)
    return field[1].strip() if field else None


def skip_licence(document: Document) -> None:
    """Moves the licence from a document's blocks to its skipped text."""
    if not any(MARKER.search(block.text) for block in document.blocks):
        return
    lines = []  # the spoken text, with as many lines as there are blocks
    for piece, is_licence in split_licence("\n".join(block.text for block in document.blocks)):
        lines.append("\n" * piece.count("\n") if is_licence else piece)
        if is_licence:
            note_skipped(document.skipped, LICENCE, piece)
    for block, text in zip(document.blocks, "".join(lines).split("\n"), strict=True):
        block.text = text.strip()
    document.blocks = [block for block in document.blocks if block.text or block.kind == "rule"]
