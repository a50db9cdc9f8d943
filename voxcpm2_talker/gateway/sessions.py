"""One WebSocket session: bounds the text that it piles up, and says how each sentence ended."""

import json
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from voxcpm2_talker.omni.outcomes import Outcome, collect_outcomes
from voxcpm2_talker.prompt import max_characters

MAX_TEXT_MESSAGE = 128 << 10  # vllm-omni refuses a longer one, and keeps nothing of it


class Session:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive, self._send, self._outcomes = receive, send, collect_outcomes()
        self._limit = max_characters(scope["app"].state.engine_client.model_config.max_model_len)
        self._unspoken, self._has_dropped = 0, False

    async def receive(self) -> Message:
        """Text past the limit is dropped, and that sentence ends as "length"."""
        while True:
            message = await self._receive()
            event = _event(message) if len(message.get("text") or "") <= MAX_TEXT_MESSAGE else {}
            if event.get("type") != "input.text" or not isinstance(event.get("text"), str):
                return message
            if self._unspoken <= self._limit:
                self._unspoken += len(event["text"])
                return message
            self._has_dropped = True

    async def send(self, message: Message) -> None:
        event = _event(message)
        if event.get("type") == "audio.done":
            message["text"] = json.dumps(event | {"finish_reason": self._reason(event["error"])})
        if event.get("type") in ("audio.done", "session.done"):
            self._unspoken, self._has_dropped = 0, False
        await self._send(message)

    def _reason(self, has_failed: bool) -> str | None:
        outcome = self._outcomes.pop() if self._outcomes else Outcome()
        if self._has_dropped or outcome.is_too_long:
            return "length"
        return "error" if has_failed else outcome.finish_reason


def _event(message: Message) -> dict[str, Any]:
    try:
        event = json.loads(message.get("text") or "")
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}
