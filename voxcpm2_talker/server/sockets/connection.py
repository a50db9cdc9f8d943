"""A WebSocket that is read while it speaks, and the limits that hold for either protocol."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskGroup
from starlette.websockets import WebSocket, WebSocketDisconnect

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.inputs.request import MAX_TEXT_CHARACTERS
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.metrics import REFUSALS
from voxcpm2_talker.server.service import Service

MAX_SOCKETS = 1024
MAX_UNSPOKEN = MAX_TEXT_CHARACTERS  # of one socket
MAX_TEXT_MESSAGE = 128 << 10


class Connection:
    def __init__(self, socket: WebSocket) -> None:
        self.service: Service = socket.state.service
        self.request_id: str = socket.state.request_id
        self._socket = socket

    async def serve(self, converse: Callable[[TaskGroup], Awaitable[None]]) -> None:
        """Whatever `converse` starts in the group ends as soon as the client has left."""
        if self.service.sockets >= MAX_SOCKETS:
            REFUSALS.labels("queue_full").inc()
            why = f"the server is at its limit of {MAX_SOCKETS} WebSockets; try again shortly"
            await self._socket.send_denial_response(ApiError(429, why).response())
            return
        try:
            async with self._accepted(), anyio.create_task_group() as group:
                await converse(group)
        except* WebSocketDisconnect:
            pass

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
        if (message := await self._socket.receive())["type"] == "websocket.disconnect":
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

    async def close(self) -> None:
        try:
            await self._socket.close()
        except RuntimeError as error:
            raise WebSocketDisconnect from error


def check_unspoken(characters: int) -> None:
    if characters > MAX_UNSPOKEN:
        raise TooLongError(f"a WebSocket holds at most {MAX_UNSPOKEN} characters of unspoken text")
