"""The three ways in which speech leaves: buffered, as raw bytes, and as server-sent events."""

import base64
import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import Send

from voxcpm2_talker.audio.encoders import Pipe
from voxcpm2_talker.server.errors import ApiError, logger
from voxcpm2_talker.server.parsing import ParsedSpeechRequest, is_openai
from voxcpm2_talker.server.protocols.encoding import Progress, encode
from voxcpm2_talker.server.protocols.openai import timestamps, usage
from voxcpm2_talker.synthesis.session import SynthesisSession

REASON_HEADER = "X-Finish-Reason"
EVENT_STREAM = "text/event-stream; charset=utf-8"
BLOCK = 3 << 18  # a multiple of 3, so that blocks can be put into base64 one by one
MAX_BYTES_IN_MEMORY = 4 << 20


@contextmanager
def spool(among: int = 1) -> Iterator[IO[bytes]]:
    """A file for a reply, which shares its memory `among` those of one request."""
    file = SpooledTemporaryFile(MAX_BYTES_IN_MEMORY // among)  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # on a full disk, closing fails as the writing did
            file.close()


async def blocks_of(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while block := await run_in_threadpool(file.read, BLOCK):
        yield block


async def send_start(send: Send, headers: dict[str, str]) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": Headers(headers).raw})


async def start_stream(send: Send, media_type: str) -> None:
    """Without the second header, nginx would hold the audio back."""
    await send_start(send, {"Content-Type": media_type, "X-Accel-Buffering": "no"})


async def send_body(send: Send, body: bytes, is_last: bool = False) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": not is_last})


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


async def reply(parsed: ParsedSpeechRequest, session: SynthesisSession, send: Send) -> None:
    """Raises `ApiError` only while nothing has been sent."""
    if parsed.delivery == "buffered":
        await _buffered(parsed, session, send)
    else:
        await (Events if parsed.delivery == "sse" else Stream)(parsed, session, send).run()


async def _buffered(parsed: ParsedSpeechRequest, session: SynthesisSession, send: Send) -> None:
    with spool() as file:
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
        async for block in blocks_of(file):
            await send_body(send, block)
        await send_body(send, b"", is_last=True)


class Stream:
    """The status waits for the first audio. A body that fails later is left without its end."""

    def __init__(self, parsed: ParsedSpeechRequest, session: SynthesisSession, send: Send) -> None:
        self._parsed, self._session, self._send, self._pipe = parsed, session, send, Pipe()
        self._has_begun = False

    async def run(self) -> None:
        try:
            await encode(self._session, self._parsed.encoding, self._pipe, self._flush)
        except ApiError as failure:
            if not self._has_begun:
                raise
            logger.error("A stream of speech is cut off: %r", str(failure))
            await self._fail(failure)
        else:
            await send_body(self._send, self._ending(), is_last=True)

    async def _flush(self, progress: Progress) -> None:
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
        """Raw audio has no room to say why. The server closes the connection."""


class Events(Stream):
    async def _flush(self, progress: Progress) -> None:
        await super()._flush(progress)
        if progress.words:
            words = timestamps.as_json(progress.words)
            await send_body(self._send, _event("timestamps", timestamps=words))

    def _type(self) -> str:
        return EVENT_STREAM

    def _wrapped(self, audio: bytes) -> bytes:
        name = self._parsed.encoding.format
        return _event("delta", audio=base64.b64encode(audio).decode(), response_format=name)

    def _ending(self) -> bytes:
        counts, reason = usage.as_json(self._session.usage), self._session.finish_reason
        return _event("done", usage=counts, finish_reason=reason)

    async def _fail(self, failure: ApiError) -> None:
        """OpenAI has no such event and its clients skip it, so theirs is left without its end."""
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
