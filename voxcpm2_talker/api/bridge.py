"""Lets plain functions drive sessions, on an event loop in a thread of its own.

The caller's thread cannot run it, since in a notebook that thread has a loop already.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from functools import cache
from typing import Any, TypeVar

from voxcpm2_talker.machine.device import release_helper_threads

T = TypeVar("T")

TICK_SECONDS = 0.25
_starting = threading.Lock()


def event_loop() -> asyncio.AbstractEventLoop:
    """One for the process."""
    with _starting:
        return _loop_of(os.getpid())


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """A fork keeps its parent's loop but not the thread, so it needs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="voxcpm2-sessions", daemon=True).start()
    return loop


def run(work: Coroutine[Any, Any, T], tick: Callable[[], object] = lambda: None) -> T:
    """Waits for the result, and calls `tick` now and then. Ctrl-C cancels the work."""
    release_helper_threads()
    future = asyncio.run_coroutine_threadsafe(work, event_loop())
    try:
        while not wait([future], TICK_SECONDS).done:
            tick()
        return future.result()
    finally:
        future.cancel()
