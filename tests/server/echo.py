"""An engine whose audio spells the text that it was given, and clients that read it back."""

import asyncio
import base64
import json
import time
from contextlib import contextmanager

import numpy as np
from starlette.testclient import TestClient
from tokenizers import Tokenizer

from tests.server.host import app_on
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.synthesis.client import Chunk

TOKENS = Tokenizer.from_file(str(DEMO_FOLDER / "tokenizer.json"))
PATCH, MARGIN, LETTERS = 7680, 300, 8  # no fade reaches past the margin
RAW = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 48_000}


class EchoClient:
    """A text with "wait" in it stalls after its first patch, until `released` is set."""

    def __init__(self):
        self.texts, self.prompts, self.running, self.released = [], [], 0, False
        self.deadlines = []

    async def generate(self, prompt, request_id, deadline=None):
        tokens = (TOKENS.id_to_token(id) for id in prompt.token_ids.tolist() if id > 104)
        self.texts.append(text := "".join(tokens).replace("▁", " ").strip())
        self.prompts.append(prompt)
        self.deadlines.append(deadline)
        self.running += 1
        try:
            spelled = f"{text}\n".encode()
            for start in range(0, len(spelled), LETTERS):
                yield Chunk(patch_of(spelled[start : start + LETTERS]))
                await asyncio.sleep(0)
                while "wait" in text and not self.released:
                    await asyncio.sleep(0.005)
            yield Chunk(np.empty(0, np.float32), "stop")
        finally:
            self.running -= 1

    async def is_healthy(self):
        return True


def patch_of(letters):
    patch = np.zeros(PATCH, np.float32)
    patch[MARGIN : MARGIN + len(letters)] = np.frombuffer(letters, np.uint8) / 256
    return patch


def spelled_by(pcm):
    """A line for each segment."""
    samples = np.frombuffer(pcm, "<i2")
    return bytes((samples[samples != 0] // 128).astype(np.uint8)).decode()


def until(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.005)
    raise AssertionError("it never came true")


class Call:
    """A client of Cartesia's WebSocket."""

    def __init__(self, socket, settings):
        self.socket, self.settings, self.events = socket, settings, {}

    def write(self, turn, text, goes_on=True, **fields):
        message = {"context_id": turn, "transcript": text, "continue": goes_on}
        self.socket.send_text(json.dumps(self.settings | message | fields))

    def cancel(self, turn):
        self.socket.send_json({"context_id": turn, "cancel": True})

    def read_until(self, turn, *kinds):
        """The turn's next event of these kinds. Every event is filed under its turn."""
        while True:
            event = self.socket.receive_json()
            self.events.setdefault(event["context_id"], []).append(event)
            if event["context_id"] == turn and event["type"] in (*kinds, "error", "done"):
                return event

    def say(self, turn, text, **fields):
        self.write(turn, text, goes_on=False, **fields)
        return self.read_until(turn)

    def audio(self, turn):
        return b"".join(base64.b64decode(event.get("data", "")) for event in self.events[turn])

    def segments(self, turn):
        return spelled_by(self.audio(turn)).splitlines()

    def words(self, turn):
        times = (e["word_timestamps"] for e in self.events[turn] if e["type"] == "timestamps")
        return [w for t in times for w in zip(t["words"], t["start"], t["end"], strict=True)]


@contextmanager
def calling(engine=None, limit=None, **settings):
    usual = {"model_id": "sonic-3", "output_format": RAW, "add_timestamps": True}
    usual |= {"max_buffer_delay_ms": 60_000}
    app = TestClient(app_on(engine or EchoClient(), limit))
    with app.websocket_connect("/tts/websocket") as socket:
        yield Call(socket, usual | settings)
