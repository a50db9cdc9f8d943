"""Which of a real uvicorn server's connections count as idle."""

import asyncio
import contextlib

import pytest
import uvicorn
from websockets.asyncio.client import connect

from voxcpm2_talker.backends.connections import REQUEST_HEAD_SECONDS, IdleConnections

KEEP_ALIVE = 600
HALF = b"GET / HTTP/1.1\r\nHost: local"


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
    else:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "more_body": scope["path"] == "/stream"})
    while scope["path"] != "/done" and "disconnect" not in (await receive())["type"]:
        pass


@contextlib.asynccontextmanager
async def serving(http):
    options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": KEEP_ALIVE}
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
