"""A WebSocket that is read while it speaks, and the limits that hold for either protocol."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup
from starlette.websockets import WebSocket, WebSocketDisconnect

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.inputs.request import MAX_TEXT_CHARACTERS
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.metrics import REFUSALS
from voxcpm2_talker.server.service import Service

MAX_SOCKETS = 1024
MAX_UNSPOKEN = MAX_TEXT_CHARACTERS  # of one socket
MAX_TEXT_MESSAGE = 128 << 10
SERVICE_RESTART = 1012


class Conversation(Protocol):
    @property
    def is_idle(self) -> bool:
        """No turn is open, and none is being spoken."""

    async def converse(self, group: TaskGroup) -> None:
        """Whatever it starts in the group ends as soon as the client has left."""


class Connection:
    def __init__(self, socket: WebSocket) -> None:
        self.service: Service = socket.state.service
        self.call: Call = socket.state.call
        self._socket, self._is_listening = socket, False

    async def serve(self, conversation: Conversation) -> None:
        if self.service.sockets >= MAX_SOCKETS:
            REFUSALS.labels("queue_full").inc()
            why = f"the server is at its limit of {MAX_SOCKETS} WebSockets; try again shortly"
            await self._socket.send_denial_response(ApiError(429, why).response())
            return
        try:
            async with self._accepted(), anyio.create_task_group() as group:
                group.start_soon(self._close_for_drain, conversation)
                await conversation.converse(group)
        except* WebSocketDisconnect:
            pass

    async def _close_for_drain(self, conversation: Conversation) -> None:
        """Between two turns, so that a call that outlasts the drain is not cut inside a word."""
        drain = self.service.drain
        while not (drain.closes_idle_sockets and self._is_listening and conversation.is_idle):
            await anyio.sleep(0.05 if drain.cause else 1)
        await self.close(SERVICE_RESTART)
        raise WebSocketDisconnect

    @asynccontextmanager
    async def _accepted(self) -> AsyncIterator[None]:
        self.service.sockets += 1
        try:
            await self._socket.accept()
            yield
        finally:
            self.service.sockets -= 1

    async def receive(self, limit: int) -> tuple[dict[str, Any], int]:
        """The next message, and its length. A bad one raises `RequestError`."""
        self._is_listening = True
        message, self._is_listening = await self._socket.receive(), False
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if (text := message.get("text")) is None:
            raise RequestError("WebSocket messages must be text")
        if len(text) > limit:
            raise RequestError(f"WebSocket message too large: the limit is {limit} characters")
        try:
            event = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise RequestError("Invalid JSON message") from error
        if not isinstance(event, dict):
            raise RequestError("WebSocket messages must be JSON objects")
        return event, len(text)

    async def send(self, message: dict[str, Any] | bytes) -> None:
        try:
            if isinstance(message, bytes):
                await self._socket.send_bytes(message)
            else:
                await self._socket.send_text(json.dumps(message))
        except RuntimeError as error:  # how both Starlette and uvicorn say that it has closed
            raise WebSocketDisconnect from error

    async def close(self, code: int = 1000) -> None:
        try:
            await self._socket.close(code)
        except RuntimeError as error:
            raise WebSocketDisconnect from error


def check_unspoken(characters: int) -> None:
    if characters > MAX_UNSPOKEN:
        raise TooLongError(f"a WebSocket holds at most {MAX_UNSPOKEN} characters of unspoken text")
