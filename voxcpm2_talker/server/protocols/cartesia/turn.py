"""One context of Cartesia's WebSocket."""

import asyncio
import time

import anyio

from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.protocols.cartesia.events import Events
from voxcpm2_talker.server.protocols.cartesia.schemas import Generation, Text, as_ours
from voxcpm2_talker.server.protocols.connection import Connection
from voxcpm2_talker.synthesis.aggregator import TextAggregator
from voxcpm2_talker.text.script import Script

DEFAULT_DELAY_MS = 1000  # Cartesia's is 3000, after which Pipecat has given the turn up
STAND_IN = "The text is yet to come."


class Turn:
    """`open` it, then `speak` in a task of its own while its text is added."""

    def __init__(self, connection: Connection, asked: Generation, ignored: list[str]) -> None:
        self.is_open = True  # it takes more text
        self.written_at = time.monotonic()
        self._connection, self._asked, self._ignored = connection, asked, ignored
        self.events = Events(connection.send, asked.context_id, connection.call.id)
        self._interruption, self._has_stopped = anyio.CancelScope(), asyncio.Event()

    async def open(self) -> None:
        service, delay = self._connection.service, self._asked.max_buffer_delay_ms
        parsed = await asyncio.to_thread(as_ours, self._asked, STAND_IN, service)
        request, self._encoding = parsed.request(), parsed.encoding
        self.session = service.session(
            parsed,
            request,
            self._connection.call,
            text=TextAggregator((DEFAULT_DELAY_MS if delay is None else delay) / 1000),
            script=Script(request, service.synthesizer.segment_size, protocol="cartesia"),
        )

    def add(self, text: Text) -> None:
        self.written_at = time.monotonic()
        self.session.push(text.transcript or "")
        if text.flush:
            self.session.flush()
        if not text.goes_on:
            self.close()

    def close(self) -> None:
        self.is_open = False
        self.session.close()

    async def speak(self) -> bool:
        """False if it was stopped, in which case it sends no ending. Raises `ApiError`."""
        try:
            with self._interruption:
                await self.events.speak(self.session, self._encoding)
        finally:
            with anyio.CancelScope(shield=True):
                await self.session.aclose()
            self._has_stopped.set()
        return not self._interruption.cancel_called

    async def stop(self) -> None:
        """After it, no audio of this turn is sent, and it holds no place."""
        self._interruption.cancel()
        await self._has_stopped.wait()

    async def end(self, outcome: str | ApiError | None) -> None:
        if isinstance(outcome, ApiError):
            await self.events.error(outcome)
        else:
            await self.events.done(outcome, self._ignored)
