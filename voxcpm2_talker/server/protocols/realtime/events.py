"""Writes the server's events."""

import base64
import uuid
from typing import Any

from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.protocols.connection import Connection
from voxcpm2_talker.server.protocols.usage import as_json
from voxcpm2_talker.synthesis.generations import Usage

CODES = {
    400: "invalid_value",
    401: "invalid_api_key",
    404: "model_not_found",
    429: "rate_limit_exceeded",
}
# A response's `status` and its reason, by how its speech ended.
STATUSES = {
    "stop": ("completed", None),
    "length": ("incomplete", "max_output_tokens"),
    "cancelled": ("cancelled", "client_cancelled"),
}


class ProtocolError(ApiError):
    """A 400 with a `code` that clients look for."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(400, message, param)
        self.code = code


def new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex}"


async def send_event(connection: Connection, kind: str, **fields: Any) -> None:
    await connection.send({"type": kind, "event_id": new_id("event")} | fields)


def describe_error(error: ApiError) -> dict[str, Any]:
    usual_code = CODES.get(error.status, "server_error")
    return {
        "type": "invalid_request_error" if error.status < 500 else "server_error",
        "code": error.code if isinstance(error, ProtocolError) else usual_code,
        "message": str(error),
        "param": error.fields["param"],
    }


class ResponseEvents:
    """The events of one response, whose output is one message with one part."""

    def __init__(self, connection: Connection, text: str, fields: dict[str, Any]) -> None:
        """`fields` are repeated in the response's object."""
        self.id = new_id("resp")
        self._connection = connection
        self._text = text
        self._response = {"id": self.id, "object": "realtime.response"} | fields
        self._item_id = new_id("item")
        self._has_output = False

    async def created(self) -> None:
        state: dict[str, Any] = {"status": "in_progress", "status_details": None, "output": []}
        await send_event(self._connection, "response.created", response=self._response | state)

    async def begin_output(self) -> None:
        """Announces the message, and sends its whole transcript ahead of the audio."""
        self._has_output = True
        await self._of_item("output_item.added", item=self._item("in_progress", []))
        await self._of_part("content_part.added", part={"type": "audio", "transcript": ""})
        await self._of_part("output_audio_transcript.delta", delta=self._text)

    async def audio(self, encoded: bytes) -> None:
        await self._of_part("output_audio.delta", delta=base64.b64encode(encoded).decode())

    async def done(self, outcome: str | ApiError, usage: Usage) -> None:
        details: dict[str, Any]
        if isinstance(outcome, ApiError):
            status = "failed"
            details = {"error": describe_error(outcome)}
        else:
            status, reason = STATUSES[outcome]
            details = {"reason": reason}
        is_whole = status == "completed"
        state = {
            "status": status,
            "status_details": None if is_whole else {"type": status} | details,
            "output": [await self._end_output(is_whole)] if self._has_output else [],
            "usage": _counts(usage),
        }
        await send_event(self._connection, "response.done", response=self._response | state)

    async def _end_output(self, is_whole: bool) -> dict[str, Any]:
        """Closes the part and the message, and returns the message."""
        transcript = {"transcript": self._text}
        content = [{"type": "output_audio"} | transcript]
        item = self._item("completed" if is_whole else "incomplete", content)
        await self._of_part("output_audio.done")
        await self._of_part("output_audio_transcript.done", **transcript)
        await self._of_part("content_part.done", part={"type": "audio"} | transcript)
        await self._of_item("output_item.done", item=item)
        return item

    def _item(self, status: str, content: list[dict[str, str]]) -> dict[str, Any]:
        kind = {"object": "realtime.item", "type": "message", "role": "assistant"}
        return {"id": self._item_id, **kind, "status": status, "content": content}

    async def _of_part(self, kind: str, **fields: Any) -> None:
        await self._of_item(kind, item_id=self._item_id, content_index=0, **fields)

    async def _of_item(self, kind: str, **fields: Any) -> None:
        place = {"response_id": self.id, "output_index": 0}
        await send_event(self._connection, f"response.{kind}", **place, **fields)


def _counts(usage: Usage) -> dict[str, Any]:
    details = {"text_tokens": 0, "audio_tokens": usage.patches}
    return as_json(usage) | {"output_token_details": details}
