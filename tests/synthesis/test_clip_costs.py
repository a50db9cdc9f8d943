"""A clip is decoded and hashed once, off the event loop, however many generations have it."""

import asyncio
import base64
import threading
import tracemalloc
from functools import cached_property

import numpy as np
import pytest
from starlette.testclient import TestClient

from tests.oracle import LOW
from tests.server.host import CuedClient, app_on
from tests.sounds import speech, written
from voxcpm2_talker.inputs import prompt_clip
from voxcpm2_talker.server import ref_audio
from voxcpm2_talker.server.config import MediaPolicy

ROUTE = "/v1/audio/speech"
CLIP = base64.b64encode(LOW.read_bytes()).decode()


@pytest.fixture
def calls(monkeypatch):
    """Each decode and each hash of a clip, with the thread that made it."""
    made = []

    def counted(name, work):
        def call(clip, *rest):
            made.extend([(name, threading.current_thread().name)] * bool(len(clip)))
            return work(clip, *rest)

        return call

    for name in ("read_clip", "fingerprint"):
        monkeypatch.setattr(prompt_clip, name, counted(name, getattr(prompt_clip, name)))
    return made


def assert_once(calls):
    (decode, decoder), (digest, hasher) = calls
    assert (decode, digest) == ("read_clip", "fingerprint")
    assert decoder.startswith("voxcpm2-clips") and hasher.startswith("asyncio_")


def test_for_all_segments_of_a_text(calls):
    body = {"input": "One. " * 9, "ref_audio": CLIP, "extra_params": {"segment_chars": 4}}
    TestClient(app_on(client := CuedClient())).post(ROUTE, json=body).raise_for_status()
    assert len(client.asked) == 9
    assert_once(calls)


def test_for_all_items_of_a_batch(calls):
    body = {"items": [{"input": "One."}] * 32, "ref_audio": CLIP}
    assert TestClient(app_on()).post(f"{ROUTE}/batch", json=body).json()["succeeded"] == 32
    assert_once(calls)


def test_a_bad_one_too(calls):
    body = {"items": [{"input": "One."}] * 32, "ref_audio": CLIP[400:]}
    results = TestClient(app_on()).post(f"{ROUTE}/batch", json=body).json()["results"]
    assert all("cannot be decoded" in result["error"] for result in results) and len(calls) == 1


def test_for_all_sentences_of_a_socket(calls):
    with TestClient(app_on()).websocket_connect(f"{ROUTE}/stream") as socket:
        socket.send_json({"type": "session.config", "ref_audio": CLIP})
        for _ in range(3):
            socket.send_json({"type": "input.text", "text": "One."})
            socket.send_json({"type": "input.done"})
            while "session.done" not in (socket.receive().get("text") or ""):
                pass
    assert_once(calls)


def test_a_batch_of_long_clips_holds_only_a_few_at_a_time():
    class Forgetful(CuedClient):
        @cached_property
        def wait_once(self):
            return asyncio.ensure_future(asyncio.sleep(2))  # room for a sixth to come

        async def chunks(self, cue):
            self.asked.clear()
            while self.max_running < 5:
                await asyncio.sleep(0.01)
            await self.wait_once
            async for chunk in super().chunks(None):
                yield chunk

    def item(level):
        clip = written(np.repeat([0, level / 64], 30 * 16_000), 16_000, "FLAC")
        return {"input": "One.", "ref_audio": base64.b64encode(clip).decode()}

    http, items = TestClient(app_on(client := Forgetful())), list(map(item, range(1, 33)))
    tracemalloc.start()
    answer = http.post(f"{ROUTE}/batch", json={"items": items}).json()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert answer["succeeded"] == 32 and client.max_running == 5
    assert peak < 32 * 60 * 16_000 * 4 / 2


@pytest.mark.parametrize("block", [1, 3, 4, 7, 1000])
@pytest.mark.parametrize("cut", [0, 1, 2])
def test_base64_is_read_the_same_wherever_its_blocks_end(monkeypatch, block, cut):
    monkeypatch.setattr(ref_audio, "BLOCK", block)
    data = written(speech(16_000, 0.01), 16_000)[cut:]
    for text in (base64.encodebytes(data), base64.urlsafe_b64encode(data).rstrip(b"=")):
        assert asyncio.run(ref_audio.ClipFetcher(MediaPolicy()).fetch(text.decode())) == data
