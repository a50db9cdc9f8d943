"""Writes the events of one turn, on the WebSocket and as server-sent events."""

import base64
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from voxcpm2_talker.audio.encoders import Encoding, Pipe
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.pacing import Pacer
from voxcpm2_talker.server.protocols.encoding import encode
from voxcpm2_talker.synthesis.events import Audio, Event, Flushed
from voxcpm2_talker.synthesis.session import SynthesisSession

Send = Callable[[dict[str, Any]], Awaitable[None]]


class Events:
    def __init__(
        self, send: Send, context_id: str | None, request_id: str, pacer: Pacer | None = None
    ) -> None:
        self._send = send
        self._pacer = pacer
        self._context_id = context_id
        self._request_id = request_id
        self._pipe = Pipe()
        self._flushes = 0
        self._last_chunk_at = time.monotonic()

    async def speak(self, session: SynthesisSession, encoding: Encoding) -> None:
        """Sends every event of the turn but its ending. Raises `ApiError`."""
        await encode(session, encoding, self._pipe, self._send_event)

    async def done(self, reason: str | None, ignored_fields: list[str]) -> None:
        ignored = {"ignored_fields": ignored_fields} if ignored_fields else {}
        await self._event("done", status_code=200, done=True, finish_reason=reason, **ignored)

    async def error(self, error: ApiError) -> None:
        """Sends an error. Its `done` is false, since LiveKit would take true for success."""
        said = {"title": HTTPStatus(error.status).phrase, "message": str(error)}
        await self._event("error", status_code=error.status, request_id=self._request_id, **said)

    async def _send_event(self, event: Event) -> None:
        if self._pacer:
            await self._pacer.wait_to_send(event)
        if isinstance(event, Audio) and event.words:
            words, *times = zip(*event.words, strict=True)
            start, end = ([round(each, 3) for each in column] for column in times)
            await self._part(
                "timestamps", word_timestamps={"words": words, "start": start, "end": end}
            )
        if audio := self._pipe.drain():
            now = time.monotonic()
            milliseconds = round(1000 * (now - self._last_chunk_at), 1)
            self._last_chunk_at = now
            await self._part("chunk", data=base64.b64encode(audio).decode(), step_time=milliseconds)
        if isinstance(event, Flushed):
            await self._part("flush_done", flush_done=True)
            self._flushes += 1

    async def _part(self, kind: str, **fields: Any) -> None:
        await self._event(kind, status_code=206, flush_id=self._flushes + 1, **fields)

    async def _event(self, kind: str, **fields: Any) -> None:
        await self._send({"type": kind, "context_id": self._context_id, "done": False} | fields)
