"""One context of Cartesia's WebSocket."""

import asyncio
import time
from typing import Any, NamedTuple

import anyio
import regex

from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import validated
from voxcpm2_talker.server.protocols.cartesia.events import Events
from voxcpm2_talker.server.protocols.cartesia.schemas import (
    CartesiaRequest,
    SpeedMessage,
    TextMessage,
    as_ours,
)
from voxcpm2_talker.server.protocols.connection import Connection
from voxcpm2_talker.synthesis.buffering.aggregator import TextAggregator
from voxcpm2_talker.text.preparer import TextPreparer

DEFAULT_DELAY_MS = 1000  # Cartesia's is 3000, after which Pipecat has given the turn up
# From an open turn's last audio or text to its end. Cartesia's is 1, too little for a slow LLM.
EXPIRY_SECONDS = 5.0
MID_SENTENCE_FACTOR = 4  # a text that has stopped inside a sentence is likely to go on
ENDS_SENTENCE = regex.compile(r"(?r)[\p{STerm}\u2026>][\s\p{Pe}\p{Pf}\"']*\Z")
PIPECATS_FIELD = "use_normalized_timestamps"  # which it has in every message


class Expired(NamedTuple):
    """What is kept of a turn that ended unclosed, so that late text continues it."""

    asked: CartesiaRequest
    preparer: TextPreparer
    speed: float


class Turn:
    """One turn's session. `open` it, then `speak` in a task of its own while text is added."""

    def __init__(self, connection: Connection, asked: CartesiaRequest, ignored: list[str]) -> None:
        self.is_open = True  # it takes more text
        self.written_at = time.monotonic()
        self.behind_at = 0.0  # when the client was last seen to have unread audio
        self._events = Events(
            connection.send, asked.context_id, connection.call.id, connection.pacer
        )
        self._connection = connection
        self._asked = asked
        self._ignored = ignored
        self._is_mid_sentence = False
        self._speed = asked.speed_factor or 1.0  # of the last message
        self._interruption = anyio.CancelScope()
        self.has_stopped = asyncio.Event()

    async def open(self, earlier: Expired | None) -> None:
        service = self._connection.service
        parsed, request = await asyncio.to_thread(
            as_ours, self._asked, service, self._connection.call
        )
        delay_ms = self._asked.max_buffer_delay_ms
        self._text = TextAggregator((DEFAULT_DELAY_MS if delay_ms is None else delay_ms) / 1000)
        self._encoding = parsed.encoding
        self._speed = earlier.speed if earlier else self._speed
        self.session = service.session(
            parsed,
            request,
            self._connection.call,
            text=self._text,
            dialect="cartesia",
            preparer=earlier.preparer if earlier else None,
        )

    @property
    def seconds_left(self) -> float:
        """The time for which the turn will not expire. It does only once all has been spoken."""
        session = self.session
        if not (self.is_open and session.is_idle and session.segment_count):
            return EXPIRY_SECONDS
        waited = time.monotonic() - max(session.idle_since, self.written_at, self.behind_at)
        allowed = EXPIRY_SECONDS * (MID_SENTENCE_FACTOR if self._is_mid_sentence else 1)
        return min(EXPIRY_SECONDS, allowed - waited)

    async def expire(self) -> Expired:
        """Closes the turn, and waits until `speak` has returned."""
        self.is_open = False
        self.session.close()
        await self.has_stopped.wait()
        asked = self._asked.model_copy(update={"transcript": None})
        return Expired(asked, self.session.preparer, self._speed)

    def add(self, text: TextMessage, fields: dict[str, Any]) -> None:
        self.written_at = time.monotonic()
        if text.transcript and text.transcript.strip():
            self._is_mid_sentence = not ENDS_SENTENCE.search(text.transcript[-20:])
            self._set_speed(self._speed_of(fields))
        self.session.push(text.transcript or "")
        if text.flush:
            self._is_mid_sentence = False
            self.session.flush()
        if not text.goes_on:
            self.is_open = False
            self.session.close()

    def _speed_of(self, fields: dict[str, Any]) -> float:
        """Returns the speed of a message's text.

        Pipecat leaves the speed out when it is normal again. Cartesia's SDK also repeats the other
        settings, but its users may give the speed only with a turn's first text.
        """
        if speed := validated(SpeedMessage, fields).speed_factor:
            return speed
        if "output_format" not in fields:
            return self._speed
        return 1.0 if PIPECATS_FIELD in fields else self._asked.speed_factor or 1.0

    def _set_speed(self, speed: float) -> None:
        if speed != self._speed:
            self._speed = speed
            self._text.insert(f'<speed ratio="{speed}"/>')

    async def speak(self) -> bool:
        """Sends all but the ending, and returns False if it was stopped. Raises `ApiError`."""
        try:
            with self._interruption:
                await self._events.speak(self.session, self._encoding)
        finally:
            with anyio.CancelScope(shield=True):
                await self.session.aclose()
            self.has_stopped.set()
        return not self._interruption.cancel_called

    async def stop(self) -> None:
        """Interrupts `speak`, and waits until the turn sends no audio and holds no permit."""
        self._interruption.cancel()
        await self.has_stopped.wait()

    async def end(self, outcome: str | ApiError | None) -> None:
        if isinstance(outcome, ApiError):
            await self._events.error(outcome)
        else:
            await self._events.done(outcome, self._ignored)
