"""Closes HTTP connections on which no request arrives, and keeps WebSockets that are read slowly.

uvicorn's only timer starts after a response, and the next byte cancels it. A connection that sends
nothing, or half a request head, would keep its file descriptor for ever.
"""

import asyncio
import time
from typing import Any, NoReturn

import uvicorn

from voxcpm2_talker.server.pacing import PING_EXTENSION

REQUEST_HEAD_SECONDS = 20
CHECK_SECONDS = 1
# A client answers a ping only when it reads it. One in a pool reads nothing for five minutes, and
# one that has paused must first read the audio in TCP's buffers. uvicorn would allow 20 s.
PONG_SECONDS = 20 * 60


class IdleConnections:
    """Watches a running server from outside, since vLLM lets nobody choose its HTTP protocol."""

    def __init__(self, server: uvicorn.Server) -> None:
        self._server = server
        _allow_slow_readers(server.config)
        self._deadlines: dict[tuple[Any, Any], float] = {}  # by connection and its last request

    async def watch(self) -> NoReturn:
        while True:
            self.close_overdue(time.monotonic())
            await asyncio.sleep(CHECK_SECONDS)

    def close_overdue(self, now: float) -> None:
        """Closes the connections that have waited too long for a whole request head.

        It also aborts a WebSocket that cannot finish closing, because its client reads no more.
        """
        deadlines: dict[tuple[Any, Any], float] = {}
        key: tuple[Any, Any]
        for connection in list(self._server.server_state.connections):
            if not hasattr(connection, "cycle"):  # a WebSocket
                if connection.transport.is_closing():
                    key = connection, None
                    deadlines[key] = self._deadlines.get(key, now + PONG_SECONDS)
                    if now >= deadlines[key]:
                        connection.transport.abort()
                continue
            request = connection.cycle
            if request and not request.response_complete:
                continue
            keep_alive = self._server.config.timeout_keep_alive if request else 0
            key = connection, request
            deadlines[key] = self._deadlines.get(key, now + keep_alive + REQUEST_HEAD_SECONDS)
            if now >= deadlines[key]:
                connection.transport.close()
        self._deadlines = deadlines


def _allow_slow_readers(config: uvicorn.Config) -> None:
    """Sets up the WebSockets of a server whose config is loaded. vLLM has no flags for this."""
    config.ws_ping_timeout = PONG_SECONDS
    usual: Any = config.ws_protocol_class
    if config.ws_ping_interval and hasattr(usual, "send_keepalive_ping"):  # not in an old uvicorn
        config.ws_protocol_class = _with_ping_extension(usual)


def _with_ping_extension(usual: Any) -> Any:
    class PingingProtocol(usual):  # type: ignore[misc]
        """Lets the app send uvicorn's next ping early, for which ASGI has no message."""

        async def run_asgi(self) -> None:
            self._answer = asyncio.Event()
            self.scope["extensions"][PING_EXTENSION] = {"send": self._ping}
            await super().run_asgi()

        def _ping(self) -> asyncio.Event:
            if self.ping_timer:  # or else a ping is still unanswered
                self.ping_timer.cancel()
                self.send_keepalive_ping()
            return self._answer

        def handle_pong(self, event: Any) -> None:
            super().handle_pong(event)
            if self.pending_ping_payload is None:
                self._answer.set()
                self._answer = asyncio.Event()

    return PingingProtocol
