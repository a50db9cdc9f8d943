"""Closes HTTP connections on which no request arrives, and keeps WebSockets that are read slowly.

uvicorn's only timer starts after a response, and the next byte cancels it. A connection that sends
nothing, or half a request head, would keep its file descriptor for ever.
"""

import asyncio
import time
from typing import Any, NoReturn

import uvicorn

REQUEST_HEAD_SECONDS = 20
CHECK_SECONDS = 1
# A client answers a ping only when it reads it. One in a pool reads nothing for five minutes, and
# one that reads at playback speed first gets the audio in TCP's buffers, which can be 15 minutes
# of G.711. uvicorn would close both after 20 s.
PONG_SECONDS = 20 * 60


class IdleConnections:
    """Watches a running server from outside, since vLLM lets nobody choose its HTTP protocol."""

    def __init__(self, server: uvicorn.Server) -> None:
        self._server = server
        server.config.ws_ping_timeout = PONG_SECONDS  # vLLM has no flag for it
        self._deadlines: dict[tuple[Any, Any], float] = {}  # by connection and its last request

    async def watch(self) -> NoReturn:
        while True:
            self.close_overdue(time.monotonic())
            await asyncio.sleep(CHECK_SECONDS)

    def close_overdue(self, now: float) -> None:
        """Closes the connections that have waited too long for a whole request head.

        It also aborts a WebSocket that cannot finish closing, because its client reads no more.
        """
        deadlines = {}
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
