"""Lets long work on a text share the GIL, and stop once nobody waits for its result.

A busy Python thread delays every other thread by 5 ms each time that one asks for the GIL, and a
request asks hundreds of times. Paced work therefore sleeps for longer than it runs.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

SLICE_SECONDS = 0.005  # work that is shorter never sleeps
SLEEP_RATIO = 2
MAX_SLEEP_SECONDS = 0.05  # a slice that loaded a model is not paid for in full


@dataclass
class _Work:
    stop: threading.Event
    resumed_at: float


_work = ContextVar[_Work | None]("paced_work", default=None)
# Threads sleep one after another, so that any number of them leave the GIL free half the time.
_sleeping = threading.Lock()


@contextmanager
def paced(stop: threading.Event) -> Iterator[None]:
    """Paces the text work in this block, which raises `CancelledError` once `stop` is set."""
    token = _work.set(_Work(stop, time.monotonic()))
    try:
        yield
    finally:
        _work.reset(token)


def pace() -> None:
    """Sleeps if this thread's slice is over, or raises if it must stop. Only acts in `paced`."""
    work = _work.get()
    if work is None:
        return
    if work.stop.is_set():
        raise CancelledError
    elapsed = time.monotonic() - work.resumed_at
    if elapsed >= SLICE_SECONDS:
        with _sleeping:
            time.sleep(min(SLEEP_RATIO * elapsed, MAX_SLEEP_SECONDS))
        work.resumed_at = time.monotonic()
