"""Encodes a session's audio as it comes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import IO, Any

from starlette.concurrency import run_in_threadpool

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.encoders import Encoder, Encoding, Pipe
from voxcpm2_talker.server.errors import ApiError, as_api_errors
from voxcpm2_talker.synthesis.events import Audio, Event
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.synthesis.words import Word


@asynccontextmanager
async def encoder_into(
    file: IO[bytes], encoding: Encoding
) -> AsyncIterator[Callable[[Samples], Awaitable[None]]]:
    """Yields a function that encodes samples. The file gets its ending if the block succeeds."""
    only_copies = isinstance(file, Pipe) and not encoding.is_compressed
    run: Callable[..., Awaitable[Any]] = _run_here if only_copies else run_in_threadpool
    encoder = await run(Encoder, file, encoding)
    try:
        yield partial(run, encoder.write)
        await run(encoder.close)
        file.flush()
    finally:
        encoder.abandon()


async def _run_here(work: Callable[..., Any], *arguments: object) -> Any:
    """Runs work that takes less time than reaching a thread would."""
    return work(*arguments)


async def encode(
    session: SynthesisSession,
    encoding: Encoding,
    file: IO[bytes],
    on_event: Callable[[Event], Awaitable[None]] | None = None,
) -> list[Word]:
    """Encodes a whole session, and calls `on_event` after each event has been written.

    Returns the timed words, unless `on_event` got them. Raises `ApiError`. However it ends, no
    generation of the session goes on.
    """
    words: list[Word] = []
    try:
        with as_api_errors():
            await session.prepare()
            session.start()  # the engine need not wait for the encoder
            async with encoder_into(file, encoding) as write:
                async for event in session:
                    if isinstance(event, Audio):
                        await write(event.samples)
                        words += () if on_event else event.words
                    if on_event:
                        await on_event(event)
    except ApiError as error:
        session.fail(error)  # so that a fault of the encoder does not count as a cancel
        raise
    finally:
        session.cancel()
    return words
