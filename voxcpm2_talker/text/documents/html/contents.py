"""Finds a table of contents that no label marks, by its heading and its links."""

from collections.abc import Iterator

from voxcpm2_talker.text.documents.document import note_skipped
from voxcpm2_talker.text.documents.headings import CONTENTS, CONTENTS_HEADING, ENTRY_CHARACTERS
from voxcpm2_talker.text.documents.html.reader import Page

MIN_ENTRIES = 2
MAX_LABEL_CHARACTERS = 30  # of a line without a link among the entries, such as "Part One"


def skip_contents(page: Page) -> None:
    """Moves each table of contents from the page's blocks to its skipped text."""
    dropped = set[int]()
    for span in _tables(page):
        note_skipped(page.skipped, CONTENTS, " ".join(page.blocks[at].text for at in span))
        dropped.update(span)
    if dropped:
        page.blocks = [each for at, each in enumerate(page.blocks) if at not in dropped]
        page.links = [each for at, each in enumerate(page.links) if at not in dropped]


def _tables(page: Page) -> Iterator[range]:
    end = 0
    for start, block in enumerate(page.blocks):
        if start >= end and CONTENTS_HEADING.fullmatch(block.text):
            entries = list(_entries(page, start + 1))
            if len(entries) >= MIN_ENTRIES or (entries and entries[0] + 1 == len(page.blocks)):
                end = entries[-1] + 1
                yield range(start, end)
            elif entries and len(page.blocks[entries[0]].text) > ENTRY_CHARACTERS:
                end = entries[0] + 1  # all entries are in one paragraph
                yield range(start, end)


def _entries(page: Page, start: int) -> Iterator[int]:
    """Yields the indices of the linked blocks from `start` on, up to the first prose."""
    unlinked = 0
    for at in range(start, len(page.blocks)):
        block = page.blocks[at]
        links = page.links[at]
        is_short_row = block.kind == "item" and len(block.text) <= ENTRY_CHARACTERS
        is_short_line = len(block.text) <= ENTRY_CHARACTERS and not block.text.endswith(".")
        is_entry = not links.has_other_words or is_short_row or is_short_line
        # A chapter's heading may link back to the table, and is itself the target of a link.
        is_chapter = block.kind == "heading" and (block.anchors or not links.is_local)
        if links.is_local and is_entry and not is_chapter:
            unlinked = 0
            yield at
        elif is_chapter or len(block.text) > MAX_LABEL_CHARACTERS or unlinked == 2:
            return
        else:
            unlinked += 1
