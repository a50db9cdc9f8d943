"""A WebSocket that is read while it is written, and the limits that hold for every protocol."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import anyio
from starlette.websockets import WebSocket, WebSocketDisconnect

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.inputs.request import MAX_TEXT_CHARACTERS
from voxcpm2_talker.server.callers import keys
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.errors import ApiError, as_api_errors
from voxcpm2_talker.server.metrics import REFUSALS
from voxcpm2_talker.server.pacing import Pacer
from voxcpm2_talker.server.parsing import load_json
from voxcpm2_talker.server.service import Conversation, Service

MAX_SOCKETS = 1024
MAX_UNSPOKEN = MAX_TEXT_CHARACTERS  # of one socket
MAX_TEXT_MESSAGE = 128 << 10
MAX_PARSED_MESSAGE = 4 << 20  # the error for a longer one cannot name its turn
POLICY_VIOLATION = 1008
SERVICE_RESTART = 1012
ENDING_SECONDS = 2  # that a socket whose key is gone has to send its turns' errors


class Connection:
    """Sends and receives one socket's messages, and raises `WebSocketDisconnect` once it closes."""

    def __init__(self, socket: WebSocket) -> None:
        self.service: Service = socket.state.service
        self.call: Call = socket.state.call
        self.pacer = Pacer(socket.scope)
        self._socket = socket
        self._is_receiving = False

    async def serve(self, conversation: Conversation, subprotocol: str | None = None) -> None:
        """Accepts the socket, with the `subprotocol` if the client offers it, and serves it."""
        is_offered = subprotocol in self._socket.scope.get("subprotocols", ())
        if len(self.service.conversations) >= MAX_SOCKETS:
            REFUSALS.labels("queue_full").inc()
            why = f"the server is at its limit of {MAX_SOCKETS} WebSockets; try again shortly"
            await self._socket.send_denial_response(ApiError(429, why).response())
            return
        self.service.conversations.add(conversation)
        try:
            await self._socket.accept(subprotocol if is_offered else None)
            async with anyio.create_task_group() as group:
                group.start_soon(self._close_for_drain, conversation)
                group.start_soon(self._close_without_key, conversation)
                await conversation.converse(group)
        except* WebSocketDisconnect:
            pass
        finally:
            self.service.conversations.remove(conversation)

    async def _close_for_drain(self, conversation: Conversation) -> None:
        """Closes the socket late in a drain, between two turns, so that no word is cut off."""
        drain = self.service.drain
        while not (drain.closes_idle_sockets and self._is_receiving and conversation.is_idle):
            await anyio.sleep(0.05 if drain.cause else 1)
        await self.close(SERVICE_RESTART)
        raise WebSocketDisconnect

    async def _close_without_key(self, conversation: Conversation) -> None:
        """Ends the socket's turns with an error once its key is removed, and then closes it."""
        while not (error := self.service.keys.recheck(self.call)):
            await anyio.sleep(keys.POLL_SECONDS)
        self.service.end_call(self.call, error)
        with anyio.move_on_after(ENDING_SECONDS):
            while not conversation.is_idle:
                await anyio.sleep(0.05)
            await anyio.sleep(0.05)  # a turn may be over before its ending is sent
        await self.close(POLICY_VIOLATION, str(error))
        raise WebSocketDisconnect

    async def answer_each(
        self,
        answer: Callable[[dict[str, Any], int], Awaitable[None]],
        refuse: Callable[[dict[str, Any], ApiError], Awaitable[None]],
    ) -> NoReturn:
        """Calls `answer` with each message and its length, and `refuse` with each that fails."""
        while True:
            fields: dict[str, Any] = {}
            try:
                with as_api_errors():
                    fields, length = await self.receive(MAX_PARSED_MESSAGE)
                    if length > MAX_TEXT_MESSAGE:
                        raise RequestError(
                            f"a message may have {MAX_TEXT_MESSAGE} characters; send several"
                        )
                    await answer(fields, length)
            except ApiError as error:
                await refuse(fields, error)

    async def receive(self, limit: int) -> tuple[dict[str, Any], int]:
        """Returns the next message and its length. A bad one raises `RequestError`."""
        self._is_receiving = True
        message = await self._socket.receive()
        self._is_receiving = False
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        text = message.get("text")
        if text is None:
            raise RequestError("WebSocket messages must be text")
        if len(text) > limit:
            raise RequestError(f"WebSocket message too large: the limit is {limit} characters")
        try:
            event = load_json(text)
        except (ValueError, RecursionError) as error:
            raise RequestError(f"Invalid JSON message: {error}") from error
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

    async def close(self, code: int = 1000, reason: str | None = None) -> None:
        try:
            await self._socket.close(code, reason)
        except RuntimeError as error:
            raise WebSocketDisconnect from error


def check_unspoken(characters: int) -> None:
    if characters > MAX_UNSPOKEN:
        raise TooLongError(f"a WebSocket holds at most {MAX_UNSPOKEN} characters of unspoken text")
