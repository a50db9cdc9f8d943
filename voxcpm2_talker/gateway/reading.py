"""Speaks one order: drives its `Narration`, with a take for each piece, and encodes the result.

Encoding runs on Starlette's threads and preparation on asyncio's, so that a playing stream never
waits behind books that are being cut or clips that are being decoded.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import IO, Any

from starlette.concurrency import run_in_threadpool
from starlette.types import Scope

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.encoders import Encoder
from voxcpm2_talker.gateway.backend import Backend
from voxcpm2_talker.gateway.failures import Failure, failing, refusing
from voxcpm2_talker.gateway.orders import Order
from voxcpm2_talker.gateway.takes import Take
from voxcpm2_talker.gateway.usage import Usage
from voxcpm2_talker.narration import Narration, Piece
from voxcpm2_talker.omni.held_voices import hold_voices
from voxcpm2_talker.step import FinishReason
from voxcpm2_talker.voices.voice import Voice

QUEUE_WAIT_SECONDS = 0.25
_tasks: set[asyncio.Task[None]] = set()  # the event loop holds them only weakly


class Reading:
    def __init__(self, backend: Backend, scope: Scope, order: Order, narration: Narration) -> None:
        self.order, self.narration, self.usage = order, narration, Usage()
        self._backend, self._scope = backend, scope
        self._has_news, self._is_over = asyncio.Event(), asyncio.Event()
        self._failures: dict[int, Failure] = {}  # by piece
        self._voices: dict[str, Voice] = {}
        self._is_admitted = False
        self._clip: str | None = None

    @classmethod
    async def of(cls, backend: Backend, scope: Scope, order: Order) -> "Reading":
        def narrate() -> Narration:
            request, buffered = order.request(), order.delivery == "buffered"
            return Narration(request, backend.rate, buffered=buffered, ahead=backend.ahead)

        with refusing():
            return cls(backend, scope, order, await asyncio.to_thread(narrate))

    async def write(
        self, file: IO[bytes], flush: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Raises `Failure`. However it ends, no take of it goes on."""
        with failing():
            await self._fetch_clip()
            encoder = await run_in_threadpool(
                Encoder, file, self.order.encoding, self._backend.rate
            )
            try:
                async for samples in self._audio():
                    if flush and encoder.only_copies:  # quicker than the way to a thread
                        encoder.write(samples)
                    else:
                        await run_in_threadpool(encoder.write, samples)
                    if flush:
                        await flush()
                await run_in_threadpool(encoder.close)
                file.flush()
            finally:
                self._is_over.set()
                encoder.abandon()

    async def _fetch_clip(self) -> None:
        """Once for all pieces. A list of several clips is left for the adapter to refuse."""
        source = self.order.body.ref_audio
        sources = [source] if isinstance(source, str) else source or []
        if self.narration.is_cut and len(sources) == 1:
            with refusing():
                clip = await self._backend.clips.fetch(sources[0])
                self._clip = await asyncio.to_thread(self._backend.as_ref_audio, clip)

    async def _audio(self) -> AsyncIterator[Samples]:
        """A stream goes on up to the piece that failed. A buffered reply would never be sent."""
        is_buffered = self.order.delivery == "buffered"
        while not self.narration.is_over and not (is_buffered and self._failures):
            self._has_news.clear()
            self._start_due()
            if not (chunk := next(self.narration.ready(), None)):
                await self._has_news.wait()
            elif len(chunk.audio) or not self._failures:  # an empty one would give away the status
                yield chunk.audio
        if self._failures:
            raise self._failures[min(self._failures)]

    def _start_due(self) -> None:
        for piece in self.narration.due():
            _tasks.add(task := asyncio.create_task(self._speak(piece)))
            task.add_done_callback(_tasks.discard)

    async def _speak(self, piece: Piece) -> None:
        hold_voices(self._voices)
        try:
            with failing(), refusing():
                reason = await self._take(piece, await self._fields(piece))
        except Failure as failure:
            self._failures[piece.index], reason = failure, "error"
        if not self.narration.is_over:
            self.narration.end(piece, reason)
        self._has_news.set()

    async def _fields(self, piece: Piece) -> dict[str, Any]:
        request = await asyncio.to_thread(lambda: piece.request)
        fields = self.order.fields_of(request)
        if self._clip:
            fields["ref_audio"] = self._clip
        elif isinstance(opening := request.ref_audio, tuple):
            fields["ref_audio"] = await asyncio.to_thread(self._backend.as_ref_audio, opening)
        # Later pieces start at the first audio, so vllm-omni may buffer only a lone one.
        if self.order.delivery != "buffered" or self.narration.is_cut:
            fields["stream_format"] = "sse"
        return fields

    async def _take(self, piece: Piece, fields: dict[str, Any]) -> FinishReason:
        """A full queue refuses a newcomer. A text that has begun waits for room."""
        while not self._is_over.is_set():
            take = Take(partial(self._hear, piece), self.usage, self._is_over)
            try:
                return await take.run(self._backend.app, self._timed_scope(), fields)
            except Failure as failure:
                if failure.status != HTTPStatus.TOO_MANY_REQUESTS or not self._is_admitted:
                    raise
            await asyncio.sleep(QUEUE_WAIT_SECONDS)
        return "error"

    def _timed_scope(self) -> Scope:
        """vllm-omni counts a take's time to first audio from this stamp."""
        if not self._is_admitted:
            return self._scope
        return {**self._scope, "state": {"request_timestamp": time.time()}}

    def _hear(self, piece: Piece, samples: Samples) -> None:
        self._is_admitted = True
        self.narration.hear(piece, samples)
        self._has_news.set()
