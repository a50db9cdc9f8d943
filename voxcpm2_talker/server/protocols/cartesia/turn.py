"""One context of Cartesia's WebSocket."""

import asyncio
import time

import anyio

from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.protocols.cartesia.events import Events
from voxcpm2_talker.server.protocols.cartesia.schemas import CartesiaRequest, TextMessage, as_ours
from voxcpm2_talker.server.protocols.connection import Connection
from voxcpm2_talker.synthesis.buffering.aggregator import TextAggregator

DEFAULT_DELAY_MS = 1000  # Cartesia's is 3000, after which Pipecat has given the turn up


class Turn:
    """One turn's session. `open` it, then `speak` in a task of its own while text is added."""

    def __init__(self, connection: Connection, asked: CartesiaRequest, ignored: list[str]) -> None:
        self.is_open = True  # it takes more text
        self.written_at = time.monotonic()
        self._events = Events(connection.send, asked.context_id, connection.call.id)
        self._connection = connection
        self._asked = asked
        self._ignored = ignored
        self._interruption = anyio.CancelScope()
        self._has_stopped = asyncio.Event()

    async def open(self) -> None:
        service = self._connection.service
        parsed, request = await asyncio.to_thread(as_ours, self._asked, service)
        delay_ms = self._asked.max_buffer_delay_ms
        text = TextAggregator((DEFAULT_DELAY_MS if delay_ms is None else delay_ms) / 1000)
        self._encoding = parsed.encoding
        self.session = service.session(
            parsed, request, self._connection.call, text=text, dialect="cartesia"
        )

    def add(self, text: TextMessage) -> None:
        self.written_at = time.monotonic()
        self.session.push(text.transcript or "")
        if text.flush:
            self.session.flush()
        if not text.goes_on:
            self.is_open = False
            self.session.close()

    async def speak(self) -> bool:
        """Sends all but the ending, and returns False if it was stopped. Raises `ApiError`."""
        try:
            with self._interruption:
                await self._events.speak(self.session, self._encoding)
        finally:
            with anyio.CancelScope(shield=True):
                await self.session.aclose()
            self._has_stopped.set()
        return not self._interruption.cancel_called

    async def stop(self) -> None:
        """Interrupts `speak`, and waits until the turn sends no audio and holds no permit."""
        self._interruption.cancel()
        await self._has_stopped.wait()

    async def end(self, outcome: str | ApiError | None) -> None:
        if isinstance(outcome, ApiError):
            await self._events.error(outcome)
        else:
            await self._events.done(outcome, self._ignored)
