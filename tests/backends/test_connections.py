"""Which of a real uvicorn server's connections count as idle."""

import asyncio
import contextlib

import pytest
import uvicorn
from websockets.asyncio.client import connect

from voxcpm2_talker.backends import connections as watched
from voxcpm2_talker.backends.connections import REQUEST_HEAD_SECONDS, IdleConnections

KEEP_ALIVE = 600
HALF = b"GET / HTTP/1.1\r\nHost: local"


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
        if scope["path"] == "/audio":
            await send({"type": "websocket.send", "bytes": bytes(16 << 20)})
    else:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "more_body": scope["path"] == "/stream"})
    while scope["path"] != "/done" and "disconnect" not in (await receive())["type"]:
        pass


@contextlib.asynccontextmanager
async def serving(http, **pings):
    options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": KEEP_ALIVE} | pings
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", 0, http=http, **options))
    task = asyncio.create_task(server.serve())
    while not server.started:
        await asyncio.sleep(0.01)
    yield server, server.servers[0].sockets[0].getsockname()
    server.should_exit = server.force_exit = True
    await task


@pytest.mark.parametrize("http", ["h11", "httptools"])
def test_only_a_connection_that_waits_for_a_request_is_closed(http):
    async def scenario():
        async with (
            serving(http) as (server, address),
            connect("ws://{}:{}".format(*address), proxy=None),
        ):
            clients = {}
            for name in ("silent", "half", "/done", "/stream"):
                reader, writer = clients[name] = await asyncio.open_connection(*address)
                if name.startswith("/"):
                    writer.write(f"GET {name} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                    await reader.readuntil(b"\r\n\r\n")
            for name in ("half", "/done"):
                clients[name][1].write(HALF)

            await asyncio.sleep(0.1)  # for the server to read them
            idle = IdleConnections(server)

            def open_at(now):
                idle.close_overdue(now)
                connections = server.server_state.connections
                return sum(not each.transport.is_closing() for each in connections)

            assert [open_at(0), open_at(REQUEST_HEAD_SECONDS - 1)] == [5, 5]
            assert open_at(REQUEST_HEAD_SECONDS) == 3
            assert await clients["silent"][0].read() == await clients["half"][0].read() == b""
            assert open_at(KEEP_ALIVE + REQUEST_HEAD_SECONDS) == open_at(1e9) == 2
            await clients["/done"][0].read()
            clients["/stream"][1].close()

    asyncio.run(asyncio.wait_for(scenario(), 60))


async def silent_socket(server, address, path="/"):
    """Opens a WebSocket whose client answers no ping. Returns its streams and the server's end."""
    streams = await asyncio.open_connection(*address)
    head = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
    head += "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    streams[1].write(f"{head}Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode())
    await streams[0].readuntil(b"\r\n\r\n")
    (connection,) = server.server_state.connections
    return streams, connection


def test_a_socket_may_answer_a_ping_late():
    async def scenario():
        async with serving("h11", ws_ping_interval=0.01, ws_ping_timeout=0.01) as (server, address):
            IdleConnections(server)
            (reader, writer), connection = await silent_socket(server, address)
            assert await reader.readexactly(1) == b"\x89"  # a ping
            await asyncio.sleep(0.2)
            assert not connection.transport.is_closing()
            assert server.config.ws_ping_timeout > 5 * 60
            writer.close()

    asyncio.run(asyncio.wait_for(scenario(), 60))


@pytest.mark.parametrize("path", ["/", "/audio"])
def test_a_socket_that_never_answers_is_dropped_even_with_audio_unsent(monkeypatch, path):
    monkeypatch.setattr(watched, "PONG_SECONDS", 0.5)

    async def scenario():
        async with serving("h11", ws_ping_interval=0.1) as (server, address):
            idle = IdleConnections(server)
            (_, writer), _ = await silent_socket(server, address, path)
            while server.server_state.connections:
                idle.close_overdue(asyncio.get_running_loop().time())
                await asyncio.sleep(0.01)
            writer.close()

    asyncio.run(asyncio.wait_for(scenario(), 60))
