"""One take, asked of vllm-omni's speech route from inside the process."""

import asyncio
import base64
import json
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Scope

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.gateway.failures import Failure
from voxcpm2_talker.gateway.usage import Usage
from voxcpm2_talker.omni.outcomes import collect_outcomes
from voxcpm2_talker.step import FinishReason

REPLACED_HEADERS = (b"content-length", b"content-type", b"transfer-encoding", b"origin")


class Take:
    """It is stopped through `is_unwanted`. Cancelled, vLLM's route would leave its work running."""

    def __init__(
        self, hear: Callable[[Samples], None], usage: Usage, is_unwanted: asyncio.Event
    ) -> None:
        self._hear, self._usage, self._is_unwanted = hear, usage, is_unwanted
        self._request: bytes | None = None
        self._status, self._headers, self._body = 500, Headers(), b""
        self._failure: Failure | None = None

    async def run(self, app: ASGIApp, scope: Scope, fields: dict[str, Any]) -> FinishReason:
        self._request = json.dumps(fields | {"response_format": "pcm"}).encode()
        outcomes = collect_outcomes()
        await app(_inner(scope, len(self._request)), self._receive, self._send)
        if self._status != 200:
            raise Failure.from_response(self._status, self._body)
        if self._failure or not outcomes or not outcomes[-1].finish_reason:
            raise self._failure or Failure.of("the take was cut off")
        if not self._has_events():
            self._usage.add_headers(self._headers)
            self._hear(_samples(self._body))
        return cast(FinishReason, outcomes[-1].finish_reason)

    async def _receive(self) -> Message:
        if (body := self._request) is not None:
            self._request = None
            return {"type": "http.request", "body": body}
        await self._is_unwanted.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status, self._headers = message["status"], Headers(raw=message["headers"])
        self._body += message.get("body", b"")
        if self._has_events():
            *events, self._body = self._body.split(b"\n\n")
            for event in events:
                self._note(json.loads(event.partition(b"data: ")[2]))

    def _has_events(self) -> bool:
        return self._headers.get("content-type", "").startswith("text/event-stream")

    def _note(self, event: dict[str, Any]) -> None:
        if event["type"] == "speech.audio.delta":
            self._hear(_samples(base64.b64decode(event["audio"])))
        elif event["type"] == "speech.audio.done":
            self._usage.add_json(event["usage"])
        else:
            self._failure = Failure.of(event["error"]["message"])


def _inner(scope: Scope, size: int) -> Scope:
    """The caller's own request, with its key, and with a new body."""
    headers = [header for header in scope["headers"] if header[0] not in REPLACED_HEADERS]
    headers += [(b"content-type", b"application/json"), (b"content-length", b"%d" % size)]
    path = scope["path"].removesuffix("/batch")
    return {
        **scope,
        "asgi": {"version": "3.0", "spec_version": "2.3"},  # later, a stream ignores a disconnect
        "path": path,
        "raw_path": path.encode(),
        "headers": headers,
        "state": dict(scope.get("state", {})),
    }


def _samples(pcm: bytes) -> Samples:
    return np.frombuffer(pcm, "<i2").astype(np.float32) / np.float32(32768)
