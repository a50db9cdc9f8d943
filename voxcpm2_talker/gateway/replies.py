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
from voxcpm2_talker.gateway.failures import Failure, logger
from voxcpm2_talker.gateway.reading import Reading

REASON_HEADER = "X-Finish-Reason"
BLOCK = 3 << 18  # a multiple of 3, so that blocks can be put into base64 one by one
MAX_BYTES_IN_MEMORY = 4 << 20


@contextmanager
def spool() -> Iterator[IO[bytes]]:
    file = SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115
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


async def send_body(send: Send, body: bytes, is_last: bool = False) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": not is_last})


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


async def reply(reading: Reading, send: Send) -> None:
    """Raises `Failure` only while nothing has been sent."""
    if reading.order.delivery == "buffered":
        await _buffered(reading, send)
    else:
        await (Events if reading.order.delivery == "sse" else Stream)(reading, send).run()


async def _buffered(reading: Reading, send: Send) -> None:
    with spool() as file:
        await reading.write(file)
        headers = {
            "Content-Type": reading.order.encoding.media_type,
            "Content-Length": str(file.seek(0, os.SEEK_END)),
            REASON_HEADER: reading.narration.finish_reason,
            "Access-Control-Expose-Headers": REASON_HEADER,  # or a page cannot read it
        }
        await send_start(send, headers | reading.usage.as_headers())
        async for block in blocks_of(file):
            await send_body(send, block)
        await send_body(send, b"", is_last=True)


class Stream:
    """The status waits for the first audio. A body that fails later is left without its end."""

    def __init__(self, reading: Reading, send: Send) -> None:
        self._reading, self._send, self._pipe = reading, send, Pipe()
        self._has_begun = False

    async def run(self) -> None:
        try:
            await self._reading.write(self._pipe, self._flush)
        except Failure as failure:
            if not self._has_begun:
                raise
            logger.error("A stream of speech is cut off: %r", str(failure))
            await self._fail(failure)
        else:
            await self._flush()
            await send_body(self._send, self._ending(), is_last=True)

    async def _flush(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            # Without the second, nginx would hold the audio back.
            await send_start(self._send, {"Content-Type": self._type(), "X-Accel-Buffering": "no"})
        if audio := self._pipe.drain():
            await send_body(self._send, self._wrapped(audio))

    def _type(self) -> str:
        return self._reading.order.encoding.media_type

    def _wrapped(self, audio: bytes) -> bytes:
        return audio

    def _ending(self) -> bytes:
        return b""

    async def _fail(self, failure: Failure) -> None:
        """Raw audio has no room to say why. The server closes the connection."""


class Events(Stream):
    def _type(self) -> str:
        return "text/event-stream; charset=utf-8"

    def _wrapped(self, audio: bytes) -> bytes:
        name = self._reading.order.encoding.format
        return _event("delta", audio=base64.b64encode(audio).decode(), response_format=name)

    def _ending(self) -> bytes:
        usage, reason = self._reading.usage.as_json(), self._reading.narration.finish_reason
        return _event("done", usage=usage, finish_reason=reason)

    async def _fail(self, failure: Failure) -> None:
        """OpenAI has no such event and its clients skip it, so theirs is left without its end."""
        error = failure.error | {"type": "server_error", "partial_audio": True, "action": "discard"}
        is_last = not self._reading.order.is_openai
        await send_body(self._send, _event("error", error=error), is_last)


def _event(kind: str, **fields: Any) -> bytes:
    name = f"speech.audio.{kind}"
    return b"event: %s\ndata: %s\n\n" % (name.encode(), compact({"type": name} | fields))
