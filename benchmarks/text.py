"""Measures the time and memory that it takes to cut a text or to read a book.

Each is measured at the limit and at a tenth of it, in a fresh process.
"""

import resource
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from voxcpm2_talker import Book, Request
from voxcpm2_talker.cli.bench.report.table import grid
from voxcpm2_talker.inputs.request import MAX_TEXT_CHARACTERS
from voxcpm2_talker.text.preparer import TextPreparer
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE

SENTENCES = "Dr. Smith has 12 cats, and each of them costs $4.50 a week. " * 9
TEXTS = {
    "English": (f"{SENTENCES}\n\n", False),
    "Chinese without a mark": ("我们先去车站然后坐火车去北京", False),
    "Markdown": (f"## Cats\n\n**See** [this](https://example.com). {SENTENCES}\n\n", True),
}
PARAGRAPHS = 20  # in a chapter
CHAPTER = "<h2>Chapter IV</h2>" + f"<p><i>See</i> this.<sup>1</sup> {SENTENCES}</p>" * PARAGRAPHS
CHAPTERS = {
    ".txt": "Chapter IV\n\n" + f"_See_ this.[1] {SENTENCES}\n\n" * PARAGRAPHS,
    ".md": "## Chapter IV\n\n" + f"*See* this.[^1] {SENTENCES}\n\n" * PARAGRAPHS,
    ".html": CHAPTER,
    ".epub": CHAPTER,
}


def cut(name: str, length: int) -> tuple[float, float]:
    """Returns the CPU seconds, and the megabytes that the process gained at its peak."""
    unit, is_markdown = TEXTS[name]
    began = time.process_time()
    before = _peak()
    request = Request(unit * (length // len(unit)), markdown=is_markdown)
    TextPreparer(request, DEFAULT_SIZE).read(request.text)
    return time.process_time() - began, _peak() - before


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def read(extension: str, length: int) -> tuple[float, float]:
    """Returns the same two figures for reading a file and planning its segments."""
    with TemporaryDirectory() as folder:
        path = Path(folder, f"book{extension}")
        _write_book(path, max(1, length // len(CHAPTERS[extension])))
        began = time.process_time()
        before = _peak()
        for _ in Book.read(path).preview(output="book.m4b"):
            pass
        return time.process_time() - began, _peak() - before


def _write_book(path: Path, chapters: int) -> None:
    if path.suffix != ".epub":
        with path.open("w") as file:
            file.writelines([CHAPTERS[path.suffix]] * chapters)
        return
    items = "".join(f'<item id="{n}" href="{n}.xhtml"/>' for n in range(chapters))
    spine = "".join(f'<itemref idref="{n}"/>' for n in range(chapters))
    with ZipFile(path, "w") as epub:
        epub.writestr("META-INF/container.xml", '<a><rootfile full-path="a.opf"/></a>')
        epub.writestr("a.opf", f"<a><manifest>{items}</manifest><spine>{spine}</spine></a>")
        for number in range(chapters):
            epub.writestr(f"{number}.xhtml", CHAPTER)


def measure(work: Callable[[str, int], tuple[float, float]], name: str) -> tuple[str, ...]:
    work(name, 2000)  # the warm-up
    runs = [(name, MAX_TEXT_CHARACTERS // 10), (name, MAX_TEXT_CHARACTERS)]
    with get_context("fork").Pool(1, maxtasksperchild=1) as fresh:
        (short, small), (long, large) = fresh.starmap(work, runs, chunksize=1)
    return name, f"{long:.1f}", f"{long / short:.1f}", f"{large:.0f}", f"{large / small:.1f}"


if __name__ == "__main__":
    rows = [*(measure(cut, name) for name in TEXTS), *(measure(read, name) for name in CHAPTERS)]
    print(grid([("Text", "Seconds", "Over a tenth", "MB", "Over a tenth"), *rows]))
