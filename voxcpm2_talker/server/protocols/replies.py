"""Sends speech in the three deliveries: buffered, as raw bytes, and as server-sent events."""

import base64
import json
import os
from collections.abc import Callable
from typing import IO, Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import Send

from voxcpm2_talker.audio.encoders import Pipe
from voxcpm2_talker.server.errors import ApiError, logger
from voxcpm2_talker.server.parsing import ParsedSpeechRequest, is_openai
from voxcpm2_talker.server.protocols import timestamps, usage
from voxcpm2_talker.server.protocols.encoding import encode
from voxcpm2_talker.server.session import ServedSession
from voxcpm2_talker.server.spool import Spool
from voxcpm2_talker.server.usage.meter import Meter
from voxcpm2_talker.synthesis.events import Audio, Event
from voxcpm2_talker.synthesis.session import SynthesisSession

REASON_HEADER = "X-Finish-Reason"
EVENT_STREAM = "text/event-stream; charset=utf-8"
BLOCK = 3 << 18  # a multiple of 3, so that blocks can be put into base64 one by one


async def send_file(
    send: Send, file: IO[bytes], meter: Meter, wrap: Callable[[bytes], bytes] = bytes
) -> None:
    """Sends buffered audio in blocks, and charges each its share of the seconds."""
    left = file.seek(0, os.SEEK_END)
    file.seek(0)
    while block := await run_in_threadpool(file.read, BLOCK):
        await send_body(send, wrap(block))
        meter.record_sent(len(block) / left)
        left -= len(block)


async def send_start(send: Send, headers: dict[str, str]) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": Headers(headers).raw})


async def start_stream(send: Send, media_type: str) -> None:
    """Sends a stream's headers. Without the second, nginx would hold the audio back."""
    await send_start(send, {"Content-Type": media_type, "X-Accel-Buffering": "no"})


async def send_body(send: Send, body: bytes, is_last: bool = False) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": not is_last})


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


async def reply(
    parsed: ParsedSpeechRequest, session: ServedSession, spool: Spool, send: Send
) -> None:
    """Sends the session's speech. Raises `ApiError` only while nothing has been sent."""
    if parsed.delivery == "buffered":
        await _buffered(parsed, session, spool, send)
    else:
        await (Events if parsed.delivery == "sse" else Stream)(parsed, session, send).run()


async def _buffered(
    parsed: ParsedSpeechRequest, session: ServedSession, spool: Spool, send: Send
) -> None:
    with spool.file() as file:
        words = await encode(session, parsed.encoding, file)
        ours = {REASON_HEADER: str(session.finish_reason)}
        if parsed.body.word_timestamps:
            ours |= await run_in_threadpool(timestamps.as_header, words)
        headers = {
            "Content-Type": parsed.encoding.media_type,
            "Content-Length": str(file.seek(0, os.SEEK_END)),
            "Access-Control-Expose-Headers": ", ".join(ours),  # or a page cannot read them
        }
        await send_start(send, headers | ours | usage.as_headers(session.usage))
        await send_file(send, file, session.meter)
        await send_body(send, b"", is_last=True)


class Stream:
    """Streams raw audio. The status waits for the first, and a later failure cuts the body off."""

    def __init__(self, parsed: ParsedSpeechRequest, session: SynthesisSession, send: Send) -> None:
        self._parsed = parsed
        self._session = session
        self._send = send
        self._pipe = Pipe()
        self._has_begun = False

    async def run(self) -> None:
        try:
            await encode(self._session, self._parsed.encoding, self._pipe, self._send_event)
        except ApiError as failure:
            if not self._has_begun:
                raise
            logger.error("A stream of speech is cut off: %r", str(failure))
            await self._fail(failure)
        else:
            await self._send_audio()  # the end of the file
            await send_body(self._send, self._ending(), is_last=True)

    async def _send_event(self, event: Event) -> None:
        await self._send_audio()

    async def _send_audio(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            await start_stream(self._send, self._type())
        if audio := self._pipe.drain():
            await send_body(self._send, self._wrapped(audio))

    def _type(self) -> str:
        return self._parsed.encoding.media_type

    def _wrapped(self, audio: bytes) -> bytes:
        return audio

    def _ending(self) -> bytes:
        return b""

    async def _fail(self, failure: ApiError) -> None:
        """Does nothing, since raw audio has no room for an error. The server then disconnects."""


class Events(Stream):
    """Streams server-sent events."""

    async def _send_event(self, event: Event) -> None:
        await self._send_audio()
        if isinstance(event, Audio) and event.words:
            words = timestamps.as_json(event.words)
            await send_body(self._send, _event("timestamps", timestamps=words))

    def _type(self) -> str:
        return EVENT_STREAM

    def _wrapped(self, audio: bytes) -> bytes:
        name = self._parsed.encoding.format
        return _event("delta", audio=base64.b64encode(audio).decode(), response_format=name)

    def _ending(self) -> bytes:
        counts = usage.as_json(self._session.usage)
        return _event("done", usage=counts, finish_reason=self._session.finish_reason)

    async def _fail(self, failure: ApiError) -> None:
        """Sends an error event. OpenAI's clients skip it, so their body is also cut off."""
        error = failure.fields | {
            "type": "server_error",
            "partial_audio": True,
            "action": "discard",
        }
        is_last = not is_openai(self._parsed.body.model)
        await send_body(self._send, _event("error", error=error), is_last)


def _event(kind: str, **fields: Any) -> bytes:
    return as_event({"type": f"speech.audio.{kind}"} | fields)


def as_event(fields: dict[str, Any]) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (fields["type"].encode(), compact(fields))
