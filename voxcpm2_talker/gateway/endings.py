"""Tells an HTTP client whether its take ended by itself or at a limit."""

import asyncio
import json

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

from voxcpm2_talker.omni.outcomes import collect_outcomes

HEADER = "X-Finish-Reason"
DONE_EVENT = b"event: speech.audio.done\ndata: "


class Reporter:
    """A header if the take is buffered, or a field of the last event. Raw audio has no room."""

    def __init__(self, send: Send) -> None:
        self._send, self._outcomes = send, collect_outcomes()

    def _reasons(self) -> list[str]:
        return [outcome.finish_reason for outcome in self._outcomes if outcome.finish_reason]

    async def send(self, message: Message) -> None:
        reasons, body = self._reasons(), message.get("body", b"")
        if reasons and message.get("status") == 200:
            headers = MutableHeaders(scope=message)
            headers[HEADER] = reasons[-1]
            headers.append("Access-Control-Expose-Headers", HEADER)  # or a page cannot read it
        elif reasons and body.startswith(DONE_EVENT):
            event = json.loads(body.removeprefix(DONE_EVENT)) | {"finish_reason": reasons[-1]}
            message["body"] = DONE_EVENT + _compact(event) + b"\n\n"
        await self._send(message)


class BatchReporter(Reporter):
    """A field of each result. The headers wait for the body, whose length changes."""

    _start: Message | None = None

    async def send(self, message: Message) -> None:
        if message.get("status") == 200 and self._reasons():
            self._start = message
            return
        if self._start is not None:
            message["body"] = await asyncio.to_thread(self._with_reasons, message["body"])
            MutableHeaders(scope=self._start)["content-length"] = str(len(message["body"]))
            await self._send(self._start)
            self._start = None
        await self._send(message)

    def _with_reasons(self, body: bytes) -> bytes:
        batch = json.loads(body)
        spoken = [result for result in batch["results"] if result["status"] == "success"]
        # The items begin in order. If one failed after it was spoken, we cannot tell which.
        if len(spoken) == len(reasons := self._reasons()):
            for result, reason in zip(spoken, reasons, strict=True):
                result["finish_reason"] = reason
        return _compact(batch)


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
