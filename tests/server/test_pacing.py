"""How far a WebSocket's audio runs ahead of its client, on a real uvicorn server."""

import asyncio
import base64
import json
import time
from contextlib import asynccontextmanager

import numpy as np
import pytest
import uvicorn
from websockets.asyncio.client import connect

from tests.server.echo import EchoClient
from tests.server.host import app_on
from voxcpm2_talker.backends.connections import IdleConnections
from voxcpm2_talker.server import pacing
from voxcpm2_talker.server.protocols.cartesia import turn
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.segment_queue import AHEAD

TELEPHONE = {"container": "raw", "encoding": "pcm_mulaw", "sample_rate": 8000}
LONG = 'Go. <break time="10s"/>' * 60  # ten minutes, which shrink to little on the wire
MESSAGE = {"role": "user", "content": [{"type": "input_text", "text": LONG}]}
REQUESTS = {
    "/tts/websocket": [{"transcript": LONG, "output_format": TELEPHONE}],
    "/v1/realtime": [{"type": "response.create", "response": {"input": [MESSAGE]}}],
    "/v1/audio/speech/stream": [
        {"type": "session.config", "stream_audio": True, "response_format": "mulaw"},
        {"type": "input.text", "text": LONG},
        {"type": "input.done"},
    ],
}


@asynccontextmanager
async def connected(path, engine=None):
    config = uvicorn.Config(app_on(engine or EchoClient()), "127.0.0.1", 0, log_config=None)
    server = uvicorn.Server(config)
    task = asyncio.create_task(server.serve())
    async with asyncio.timeout(120):
        while not server.started:
            await asyncio.sleep(0.01)
        IdleConnections(server)
        port = server.servers[0].sockets[0].getsockname()[1]
        try:
            url = f"ws://127.0.0.1:{port}{path}"
            async with connect(url, proxy=None, close_timeout=0) as socket:
                yield socket
        finally:
            server.should_exit = server.force_exit = True
            await task


@pytest.mark.parametrize("path", REQUESTS)
def test_little_audio_is_sent_ahead_of_a_client_that_is_not_reading(path):
    engine = EchoClient()

    async def scenario():
        async with connected(path, engine) as socket:
            socket.transport.pause_reading()
            began = time.monotonic()
            for message in REQUESTS[path]:
                await socket.send(json.dumps(message))
            while not engine.texts:
                await asyncio.sleep(0.01)
            await asyncio.sleep(2)
            played = (time.monotonic() - began) / 10  # segments, each with its pause
            assert len(engine.texts) < played + 2 + AHEAD

    asyncio.run(scenario())


def test_a_client_that_reads_quickly_is_not_held_to_playback_speed():
    async def scenario():
        async with connected(path := "/tts/websocket") as socket:
            await socket.send(json.dumps(REQUESTS[path][0]))
            samples = 0
            while not (event := json.loads(await socket.recv()))["done"]:
                samples += len(base64.b64decode(event["data"]))
            assert samples > 600 * 8000

    asyncio.run(scenario())


def test_a_client_that_answers_no_ping_still_gets_its_audio(monkeypatch):
    monkeypatch.setattr(pacing, "WINDOW_SECONDS", 0.01)
    pacer = pacing.Pacer({"extensions": {pacing.PING_EXTENSION: {"send": asyncio.Event}}})

    async def scenario():
        for _ in range(5):
            await pacer.wait_to_send(Audio(np.zeros(480, np.float32), end=0.01))

    asyncio.run(asyncio.wait_for(scenario(), 120))


def test_an_open_turn_does_not_end_while_its_client_is_not_reading(monkeypatch):
    """Cartesia's SDK may push a slow LLM's whole text first, and then reads up to a `done`."""
    monkeypatch.setattr(turn, "EXPIRY_SECONDS", 0.05)
    monkeypatch.setattr(pacing, "ANSWER_SECONDS", 0.05)
    settings = {"context_id": "a", "output_format": TELEPHONE, "add_timestamps": True}

    async def words_until_done(socket):
        words = []
        while not (event := json.loads(await socket.recv()))["done"]:
            words += event.get("word_timestamps", {}).get("words", [])
        return words

    async def scenario():
        async with connected("/tts/websocket") as socket:
            socket.transport.pause_reading()
            text = {"transcript": "One. ", "continue": True, "flush": True}
            await socket.send(json.dumps(settings | text))
            await asyncio.sleep(1)
            await socket.send(json.dumps(settings | {"transcript": "Two."}))
            socket.transport.resume_reading()
            assert await words_until_done(socket) == ["One.", "Two."]
            monkeypatch.setattr(pacing, "ANSWER_SECONDS", 60)
            await socket.send(json.dumps(settings | text))
            assert await words_until_done(socket) == ["One."]

    asyncio.run(scenario())
