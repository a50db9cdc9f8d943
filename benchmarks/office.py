"""Measures the time and memory that it takes to read a long Word file and PDF, and a tenth."""

import resource
import time
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import docx

from voxcpm2_talker.cli.bench.report.table import grid
from voxcpm2_talker.text.documents.files import read_document

PAGES = 800
LINES = ["The train left the station at noon, and all of us waved at it un-"] * 4
LINES += ["til it was gone."]
PARAGRAPHS = 7  # on a page


def write_pdf(path: Path, pages: int) -> None:
    canvas = import_module("reportlab.pdfgen.canvas").Canvas(str(path))  # it has no types
    for page in range(pages):
        canvas.drawString(60, 800, f"Tides {page + 1}")
        for row, line in enumerate(LINES * PARAGRAPHS):
            canvas.drawString(60, 740 - 15 * row, line)
        canvas.showPage()
    canvas.save()


def write_word(path: Path, pages: int) -> None:
    document = docx.Document()
    last = document.add_paragraph()
    for _ in range(pages * PARAGRAPHS):
        paragraph = last.insert_paragraph_before()
        for line in LINES:
            paragraph.add_run(line)
    document.save(str(path))


def read(path: Path) -> tuple[float, float]:
    """Returns the CPU seconds, and the megabytes that the process gained at its peak."""
    began = time.process_time()
    before = _peak()
    read_document(path, None)
    return time.process_time() - began, _peak() - before


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure(folder: Path, extension: str) -> tuple[str, ...]:
    write = write_pdf if extension == "pdf" else write_word
    files = [(folder / f"{pages}.{extension}", pages) for pages in (1, PAGES // 10, PAGES)]
    with get_context("fork").Pool(1) as writer:
        writer.starmap(write, files)
    first, *paths = (path for path, _ in files)
    read(first)  # the warm-up
    with get_context("fork").Pool(1, maxtasksperchild=1) as fresh:
        (short, small), (long, large) = fresh.map(read, paths, chunksize=1)
    return extension, f"{long:.1f}", f"{long / short:.1f}", f"{large:.0f}", f"{large / small:.1f}"


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        rows = [measure(Path(scratch), extension) for extension in ("docx", "pdf")]
    print(grid([("Format", "Seconds", "Over a tenth", "MB", "Over a tenth"), *rows]))
