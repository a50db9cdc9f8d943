"""The embedded server's app, around an engine that fails and stalls on cue."""

import asyncio
import copy
from types import SimpleNamespace as Bag

import numpy as np
import torch
from prometheus_client import REGISTRY

from voxcpm2_talker import GenerationError, RequestError
from voxcpm2_talker.backends.embedded.app import make_app
from voxcpm2_talker.errors import ReplicaLostError
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.server import metrics
from voxcpm2_talker.server.config import load_settings
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.startup import served_admission, served_synthesizer
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.synthesis.fingerprint import ModelFingerprint
from voxcpm2_talker.voices import Voices

PATCH = np.full(7680, 1000 / 32768, np.float32)
PROMPTS = PromptBuilder(DEMO_FOLDER, 4096, ["mine"])
MODEL = ModelFingerprint(DEMO_FOLDER, torch.float32, None, {"mine": DEMO_FOLDER})
metrics.register(REGISTRY, list)  # where tests read them, as on vllm-omni


class CuedClient:
    """An `EngineClient` that makes constant audio, and fails or stalls on cue.

    `cues` holds, for a segment's index, what happens at each try before the one that works.
    """

    def __init__(self, cues=(), patch=PATCH):
        self.cues = dict(cues)
        self.patch = patch
        self.asked = []
        self.running = self.max_running = 0

    async def generate(self, prompt, request_id, deadline=None):
        self.asked.append(prompt)
        cues = self.cues.get(int(request_id.rpartition("-")[2]))
        self.running += 1
        self.max_running = max(self.max_running, self.running)
        try:
            async for chunk in self.chunks(cues.pop(0) if cues else None):
                yield chunk
        finally:
            self.running -= 1

    async def chunks(self, cue):
        if cue in ("lags", "lags and fails"):
            await self.wait_for_the_others()
            cue = None if cue == "lags" else "fails"
        if cue == "is refused":
            raise RequestError("refused")
        for _ in range(0 if cue in ("fails at once", "is lost at once") else 2):
            yield Chunk(self.patch)
            await asyncio.sleep({"is slow": 0.05, "is lost": 0.2, "pauses": 0.8}.get(cue, 0))
        if cue == "stalls":
            await asyncio.Event().wait()
        if cue in ("fails", "fails at once"):
            raise GenerationError("planted")
        if cue in ("is lost", "is lost at once"):
            raise ReplicaLostError("its replica has died")
        if cue != "breaks off":
            yield Chunk(self.patch[:0], "length" if cue == "length" else "stop")

    async def wait_for_the_others(self):
        while len(self.asked) < 3 or self.running > 1:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)  # room for a server to end too early

    async def is_healthy(self):
        return True


def synthesizer_on(client, limit=None, capacity=None, rows=32, **settings):
    settings = load_settings(**settings)
    prompts = copy.copy(PROMPTS)
    prompts.preset = find_preset(settings.preset)
    admission = served_admission(settings, limit, lambda: capacity)
    return served_synthesizer(
        client, prompts, Voices(DEMO_FOLDER), MODEL, rows, admission, settings
    )


def app_on(client=None, limit=None, capacity=None, **settings):
    synthesizer = synthesizer_on(client or CuedClient(), limit, capacity, **settings)
    service = Service(synthesizer, load_settings(model_names=["demo"], **settings))
    return make_app(service, Bag(fault=None))
