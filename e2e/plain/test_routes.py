"""Without the gateway, too, no route can stop the engine."""

import json
from contextlib import suppress

from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from e2e.routes import assert_no_route_reaches_the_engine, sockets_of
from tests.oracle import assert_same_audio


def test_the_http_routes(server):
    assert_no_route_reaches_the_engine(server)


def test_the_sockets(server, solo):
    events = [
        {"type": "session.config", "model": "tests/tiny"},
        {"type": "session.update", "model": "tests/tiny"},
        {"type": "input_audio_buffer.append", "audio": "AAAA" * 800},
        {"type": "input_audio_buffer.commit"},
        {"type": "video.query", "text": "Hi"},
    ]
    before = server.log.count("Traceback")
    for url in sockets_of(server):
        with (
            suppress(InvalidStatus, ConnectionClosed, TimeoutError),
            connect(url, proxy=None) as ws,
        ):
            for event in events:
                ws.send(json.dumps(event))
            while True:
                ws.recv(1)
    # vllm-omni refuses a realtime session by raising.
    server.excused_tracebacks += server.log.count("Traceback") - before
    assert_same_audio(server.speak("Hi", seed=0), solo({"text": "Hi", "seed": 0}))
