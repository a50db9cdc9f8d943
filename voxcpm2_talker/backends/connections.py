"""Closes HTTP connections on which no request arrives, and keeps WebSockets that are read slowly.

uvicorn's only timer starts after a response, and the next byte cancels it. A connection that sends
nothing, or half a request head, would keep its file descriptor for ever.
"""

import asyncio
import socket
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

import uvicorn

REQUEST_HEAD_SECONDS = 20
CHECK_SECONDS = 1
# A client answers a ping only when it reads it. One in a pool reads nothing for five minutes, and
# one that reads at playback speed first gets the audio in TCP's buffers, which can be 15 minutes
# of G.711. uvicorn would close both after 20 s.
PONG_SECONDS = 20 * 60
TCP_NOTSENT_LOWAT = 25  # Linux's number for it, which some builds of Python lack
MAX_UNSENT_BYTES = 16 << 10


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

    class ShortQueueProtocol(usual):  # type: ignore[misc]
        """Queues little, where the kernel would queue megabytes.

        A client's own pings time out too, after 20 s in Cartesia's SDK, and our answer waits behind
        all the audio that the client has yet to read.
        """

        def connection_made(self, transport: asyncio.Transport) -> None:
            transport.set_write_buffer_limits(MAX_UNSENT_BYTES)
            tcp = transport.get_extra_info("socket")
            if tcp and sys.platform == "linux":
                with suppress(OSError):  # a Unix socket has no such option
                    tcp.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES)
            super().connection_made(transport)

    config.ws_protocol_class = ShortQueueProtocol
