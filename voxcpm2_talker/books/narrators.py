"""What speaks a book's segments: an engine in this process, or a server."""

import asyncio
import hashlib
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.engine.api import Engine
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.synthesis.synthesizer import SharedClip
from voxcpm2_talker.synthesis.words import Aligner


@dataclass(frozen=True, eq=False)
class Take:
    samples: Samples
    is_cut_short: bool


@dataclass(frozen=True, eq=False)
class Speaker:
    """A voice that is ready for any number of segments."""

    request: Request  # but for its text and seed
    fingerprint: str  # changes with the voice's sound and with the model
    clip: object = None  # as its narrator needs it


class Narrator(Protocol):
    sample_rate: int
    at_once: int
    aligner: Aligner

    async def speaker(self, request: Request) -> Speaker:
        """Raises `RequestError` for a voice that cannot be had."""

    async def speak(self, speaker: Speaker, text: str, seed: int) -> Take:
        """`text` is as the model gets it."""


class LocalNarrator:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._synthesizer = engine, engine._synthesizer
        self.sample_rate, self.aligner = engine.sample_rate, engine._aligner
        self.at_once, self.segment_size = self._synthesizer.ahead, self._synthesizer.segment_size

    async def speaker(self, request: Request) -> Speaker:
        self._synthesizer.prompts.check_lora(request.lora)
        request = await self._synthesizer.apply_voice(request)
        model = await asyncio.to_thread(self._engine._fingerprint, request.lora)
        if request.ref_audio is None:
            return Speaker(request, model)
        clip = SharedClip.of(self._synthesizer, request.ref_audio)
        return Speaker(request, f"{model} {(await clip.read()).reference_hash}", clip)

    async def speak(self, speaker: Speaker, text: str, seed: int) -> Take:
        clip = speaker.clip if isinstance(speaker.clip, SharedClip) else None
        request = replace(speaker.request, text=text, seed=seed, segment_chars=0)
        session = SynthesisSession(self._synthesizer, request, "whole", clip=clip).close()
        samples = np.concatenate([audio.samples async for audio in session])
        return Take(samples, session.finish_reason == "length")


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()
