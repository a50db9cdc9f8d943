"""What speaks a book's segments: an engine in this process, or a server."""

import asyncio
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from voxcpm2_talker.api.engine import Engine
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.solver import SolverSettings
from voxcpm2_talker.synthesis.fingerprint import digest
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
    solver: SolverSettings  # the request's, completed by the preset
    fingerprint: str | None  # from `Synthesizer.fingerprint`, unless a server gives none
    clip_hash: str | None  # of the clip in `request`
    legacy_fingerprint: str  # what stood for both in the names that `migration.py` renames
    clip: object = None  # as its narrator needs it

    def part_name(self, spoken: str, seed: int) -> str:
        """Hashes all that decides a segment's audio.

        Each field of a request that changes the audio belongs here. What the engine or the server
        adds to a request is in the fingerprint.
        """
        request = self.request
        source = self.fingerprint or self.legacy_fingerprint, self.clip_hash
        manner = request.ref_text, request.mode, request.instructions
        return digest(source, spoken, seed, manner, astuple(self.solver))


class Narrator(Protocol):
    sample_rate: int
    at_once: int
    aligner: Aligner
    clip_files: Sequence[Path]  # of its voices on this machine, which no output may overwrite

    async def speaker(self, request: Request) -> Speaker:
        """Raises `RequestError` for a voice that cannot be had."""

    async def speak(self, speaker: Speaker, text: str, seed: int) -> Take:
        """`text` is as the model gets it."""


class LocalNarrator:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._synthesizer = engine, engine._synthesizer
        self.sample_rate, self.aligner = engine.sample_rate, engine._aligner
        self.at_once, self.segment_size = self._synthesizer.ahead, self._synthesizer.segment_size
        self.clip_files: Sequence[Path] = self._synthesizer.voices.clip_files

    async def speaker(self, request: Request) -> Speaker:
        self._synthesizer.prompts.check_lora(request.lora)
        voice = await self._synthesizer.find_voice(request)
        fingerprint = await self._synthesizer.fingerprint(voice, request.lora)
        legacy = await asyncio.to_thread(self._engine._legacy_fingerprint, request.lora)
        request = voice.lend_to(request)
        solver = self._synthesizer.solver_of(request)
        if request.ref_audio is None:
            return Speaker(request, solver, fingerprint, None, legacy)
        clip = SharedClip.of(self._synthesizer, request.ref_audio)
        clip_hash = (await clip.read()).reference_hash
        return Speaker(request, solver, fingerprint, clip_hash, f"{legacy} {clip_hash}", clip)

    async def speak(self, speaker: Speaker, text: str, seed: int) -> Take:
        clip = speaker.clip if isinstance(speaker.clip, SharedClip) else None
        request = replace(speaker.request, text=text, seed=seed, segment_chars=0)
        session = SynthesisSession(self._synthesizer, request, "whole", clip=clip).close()
        samples = np.concatenate([audio.samples async for audio in session])
        return Take(samples, session.finish_reason == "length")
