"""One WebSocket session: bounds its unspoken text, and tells each sentence's rate and ending."""

import json
from collections.abc import Iterator
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from voxcpm2_talker.gateway import ignored
from voxcpm2_talker.omni.outcomes import Outcome, collect_outcomes
from voxcpm2_talker.omni.protocol import SESSION_FIELDS
from voxcpm2_talker.prompt import max_characters

MAX_TEXT_MESSAGE = 128 << 10  # vllm-omni refuses a longer one, and keeps nothing of it
MAX_CONFIG_MESSAGE = 4 << 20  # likewise


class Session:
    def __init__(self, scope: Scope, receive: Receive, send: Send, rate: int) -> None:
        self._receive, self._send, self._outcomes = receive, send, collect_outcomes()
        self._limit = max_characters(scope["app"].state.engine_client.model_config.max_model_len)
        self._unspoken, self._has_dropped = 0, False
        self._rate = rate
        self._ignored: list[str] = []  # of the config in force
        self._offered: list[str] | None = None  # of one that vllm-omni may yet refuse

    async def receive(self) -> Message:
        if self._offered is not None:
            self._ignored, self._offered = self._offered, None
        while True:
            message = await self._receive()
            size = len(message.get("text") or "")
            event = _event(message) if size <= MAX_CONFIG_MESSAGE else {}
            if event.get("type") == "session.config":
                self._offered = ignored.few_of(_unused(event))
            if size > MAX_TEXT_MESSAGE or self._has_room(event):
                return message

    def _has_room(self, event: dict[str, Any]) -> bool:
        """Text past the limit is dropped, and that sentence ends as "length"."""
        if event.get("type") != "input.text" or not isinstance(event.get("text"), str):
            return True
        if self._unspoken > self._limit:
            self._has_dropped = True
            return False
        self._unspoken += len(event["text"])
        return True

    async def send(self, message: Message) -> None:
        event = _event(message)
        if event.get("type") == "error":
            self._offered = None
        if event.get("type") == "audio.start":
            names = {"ignored_fields": self._ignored} if self._ignored else {}
            message["text"] = json.dumps(event | {"sample_rate": self._rate} | names)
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


def _unused(config: dict[str, Any]) -> Iterator[str]:
    for name in ignored.among(config, SESSION_FIELDS):
        keys = config[name] if name == "extra_params" and isinstance(config[name], dict) else {}
        yield from [f"{name}.{key}" for key in keys] or [name]


def _event(message: Message) -> dict[str, Any]:
    try:
        event = json.loads(message.get("text") or "")
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}
