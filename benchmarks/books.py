"""`python -m benchmarks.books`: how a book's time and memory grow with ten times the text.

A stand-in on loopback makes the speech, so the figures are those of all that is not the model.
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.books.tones import ToneServer
from tests.loopback import serving
from voxcpm2_talker import Book
from voxcpm2_talker.books.formats.subtitles import Cue

SEGMENTS = 100
CHAPTER = 20  # segments


def write_book(folder: Path, count: int) -> Path:
    lines = (f"{'' if n % CHAPTER else '# '}Line{n}." for n in range(count))
    (folder / "book.md").write_text("\n\n".join(lines))
    return folder / "book.md"


def write_film(folder: Path, count: int) -> Path:
    cues = (Cue(n + 1, n, n + 0.4, f"Line{n}.") for n in range(count))
    (folder / "film.srt").write_text("".join(cue.written_as(".srt") for cue in cues))
    return folder / "film.srt"


def measure(path: Path, url: str) -> dict[str, float]:
    """Returns the CPU seconds of each stage, and the peak MB that resuming allocates."""

    def record(chapters: str | None = None) -> None:
        output = path.with_suffix(".wav" if chapters else ".flac")  # both share the parts
        Book.read(path).record(output, url, voice="nova", chapters=chapters)

    stages: dict[str, Callable[[], object]] = {
        "plan, s": lambda: list(Book.read(path).preview()),
        "record, s": record,
        "resume, s": record,
        "one chapter, s": partial(record, chapters="1"),
    }
    figures = {}
    for name, stage in stages.items():
        start = time.process_time()
        stage()
        figures[name] = time.process_time() - start
    tracemalloc.start()
    book = Book.read(path)
    tracemalloc.reset_peak()  # reading reserves, but does not touch, room for the largest file
    book.record(path.with_suffix(".flac"), url, voice="nova")
    figures["peak, MB"] = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return figures


def main() -> None:
    with serving(type("Handler", (ToneServer,), {"asked": []})) as url:
        for write in (write_book, write_film):
            runs = []
            for count in (CHAPTER, SEGMENTS, 10 * SEGMENTS):  # the first warms up
                with tempfile.TemporaryDirectory() as folder:
                    runs.append(measure(path := write(Path(folder), count), url))
            print(f"{path.name}, {SEGMENTS} and {10 * SEGMENTS} segments")
            for name, small in runs[1].items():
                print(f"  {name:15}{small:8.2f}{runs[2][name]:8.2f}  x{runs[2][name] / small:.1f}")


if __name__ == "__main__":
    main()
