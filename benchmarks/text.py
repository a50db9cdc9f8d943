"""Measures the time and memory that it takes to cut a text, at the limit and at a tenth of it."""

import resource
import time
from multiprocessing import get_context

from voxcpm2_talker import Request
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


def measure(name: str) -> tuple[str, ...]:
    cut(name, 2000)  # the warm-up
    runs = [(name, MAX_TEXT_CHARACTERS // 10), (name, MAX_TEXT_CHARACTERS)]
    with get_context("fork").Pool(1, maxtasksperchild=1) as fresh:
        (short, small), (long, large) = fresh.starmap(cut, runs, chunksize=1)
    return name, f"{long:.1f}", f"{long / short:.1f}", f"{large:.0f}", f"{large / small:.1f}"


if __name__ == "__main__":
    print(grid([("Text", "Seconds", "Over a tenth", "MB", "Over a tenth"), *map(measure, TEXTS)]))
