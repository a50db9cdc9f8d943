"""Encodes a session's audio as it comes.

It runs on Starlette's threads, and preparation on asyncio's, so that a playing stream never waits
behind books that are being cut.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from starlette.concurrency import run_in_threadpool

from voxcpm2_talker.audio.encoders import Encoder, Encoding
from voxcpm2_talker.server.errors import as_api_errors
from voxcpm2_talker.synthesis.segment_queue import Audio
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.synthesis.words import Word, moved


@dataclass(frozen=True)
class Progress:
    """What the file has gained, beside its bytes. Times are the file's, so after `speed`."""

    seconds: float  # of all its audio so far
    words: Sequence[Word] = ()
    is_flush: bool = False


async def encode(
    session: SynthesisSession,
    encoding: Encoding,
    file: IO[bytes],
    on_progress: Callable[[Progress], Awaitable[None]] | None = None,
) -> list[Word]:
    """Gives the words that no `on_progress` got, and raises `ApiError`.

    However it ends, no generation of the session goes on.
    """
    words: list[Word] = []
    with as_api_errors(), ExitStack() as cleanup:
        cleanup.callback(session.cancel)
        await session.prepare()
        session.start()  # the engine need not wait for the encoder
        encoder = await run_in_threadpool(Encoder, file, encoding, session.sample_rate)
        cleanup.callback(encoder.abandon)
        writer = _Writer(session, encoder, encoding.speed)
        async for audio in session:
            if on_progress and encoder.only_copies:  # quicker than the way to a thread
                await on_progress(writer.write(audio))
            elif on_progress:
                await on_progress(await run_in_threadpool(writer.write, audio))
            else:
                words += (await run_in_threadpool(writer.write, audio)).words
        await run_in_threadpool(encoder.close)
        file.flush()
        if on_progress:
            await on_progress(Progress(encoder.seconds))
    return words


class _Writer:
    def __init__(self, session: SynthesisSession, encoder: Encoder, speed: float) -> None:
        self._session, self._encoder, self._speed = session, encoder, speed
        self._drift = 0.0

    def write(self, audio: Audio) -> Progress:
        self._encoder.write(audio.samples)
        words = moved(audio.words, self._drift, self._speed)
        # The next text may be long in coming, and the end of the last word must not wait for it.
        if self._session.text.is_streamed and (audio.ends_segment or audio.is_flush):
            self._encoder.settle()
            self._drift = self._encoder.seconds - self._session.seconds / self._speed
        return Progress(self._encoder.seconds, words, audio.is_flush)
