"""Drives sessions on an event loop in a thread of its own, for any thread or event loop.

The caller's thread cannot run it, since in a notebook that thread has a loop already.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import wait
from functools import cache
from typing import Any, TypeVar

from voxcpm2_talker.errors import GenerationError, TalkerError
from voxcpm2_talker.machine.device import release_helper_threads
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.session import SynthesisSession

T = TypeVar("T")

TICK_SECONDS = 0.25
_starting = threading.Lock()


def event_loop() -> asyncio.AbstractEventLoop:
    """Returns the one loop of this process, and starts it if need be."""
    with _starting:
        return _loop_of(os.getpid())


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """Starts a loop for each process, since a fork keeps its parent's loop but not the thread."""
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


async def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Awaits the result from another event loop. Cancelling the task cancels the work."""
    release_helper_threads()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, event_loop()))


def audio_of(
    session: SynthesisSession, tick: Callable[[], object] = lambda: None
) -> Generator[Audio, None, None]:
    """Yields a session's audio, or raises `GenerationError`. Closing it cancels the session."""
    loop = event_loop()
    try:
        while audio := run(next_audio(session), tick):
            yield audio
    finally:
        loop.call_soon_threadsafe(session.cancel)  # this may run anywhere, and must not wait


async def next_audio(session: SynthesisSession) -> Audio | None:
    """Returns the session's next audio, or None at its end. Raises `GenerationError`."""
    try:
        async for event in session:
            if isinstance(event, Audio):
                return event
    except TalkerError as error:
        raise GenerationError(describe_failure(error, session)) from error
    return None


def describe_failure(error: TalkerError, session: SynthesisSession) -> str:
    """Returns the error's message, with the segment at which a text of several has failed."""
    if session.failed_segment is None or session.segment_count == 1:
        return str(error)
    return f"segment {session.failed_segment + 1} of {session.segment_count}: {error}"
