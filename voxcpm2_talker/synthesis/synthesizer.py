"""Holds what all sessions on one engine share: its client, prompts, voices and limits."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import astuple, replace
from typing import Self, TypeVar

import numpy as np

from voxcpm2_talker.audio.clips import Clip, Samples
from voxcpm2_talker.audio.watermark.marker import Watermarker
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.prompt_clip import NO_CLIP, PromptClip
from voxcpm2_talker.inputs.request import Request, is_blank
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.solver import SolverSettings
from voxcpm2_talker.step.plan import Prompt
from voxcpm2_talker.synthesis.client import Chunk, EngineClient
from voxcpm2_talker.synthesis.fingerprint import ModelFingerprint, digest
from voxcpm2_talker.synthesis.loras.catalogue import LoraDir, Loras
from voxcpm2_talker.synthesis.source import BuiltPrompt
from voxcpm2_talker.text.segment_size import read_segment_size
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.voice import Voice

T = TypeVar("T")

DECODES_AT_ONCE = 2  # each may take 50 MB, and a core


class Synthesizer:
    """The `SpeechSource` that speaks on an engine."""

    def __init__(
        self,
        client: EngineClient,
        prompts: PromptBuilder,
        voices: Voices,
        model: ModelFingerprint,
        *,
        ahead: int,
        admission: Admission | None = None,
        watermarker: Watermarker | None = None,
        lora_dir: LoraDir | None = None,
    ) -> None:
        self.client = client
        self.prompts = prompts
        self.voices = voices
        self.loras = Loras(prompts.loras, lora_dir)
        self.ahead = ahead
        self.sample_rate = prompts.config.vae.out_sample_rate
        self.patch_samples = (
            prompts.config.samples_in * self.sample_rate // prompts.config.vae.sample_rate
        )
        self.segment_size = read_segment_size(prompts.folder)
        self.admission = admission or Admission(None)
        self.watermarker = watermarker
        self.model = model
        self._caller = ""
        # Threads of their own, so that no playing text waits behind a burst of clips.
        self._decoders = ThreadPoolExecutor(DECODES_AT_ONCE, "voxcpm2-clips")

    def for_caller(self, name: str) -> Self:
        """Returns a view for one request, with this caller's voices, share and cache entries."""
        view = copy.copy(self)
        view._caller = name
        view.voices = self.voices.for_caller(name)
        view.admission = self.admission.for_caller(name)
        return view

    async def decoding(self, work: Callable[[], T]) -> T:
        """Runs work that decodes a clip, when its turn comes."""
        return await asyncio.get_running_loop().run_in_executor(self._decoders, work)

    async def read_clip(self, clip: Clip) -> PromptClip:
        read = await self.decoding(lambda: PromptClip.read(clip, self.prompts.config))
        return replace(read, is_shared=True) if self.voices.is_shared(clip) else read

    async def apply_voice(self, request: Request) -> Request:
        """Returns the request with a clip in place of its voice, which may first be designed.

        Its adapter is fixed at the version that it has now.
        """
        request = await self.voices.apply(request, self._speak_design)
        lora = await self.loras.find(request.lora)
        return request if lora is request.lora else replace(request, lora=lora)

    async def find_voice(self, request: Request) -> Voice:
        """Returns the voice that `apply_voice` would give the request."""
        return await self.voices.find(request, self._speak_design)

    async def fingerprint(self, voice: Voice, lora: str | None) -> str:
        """Hashes all that decides the audio and that a request does not spell out itself.

        A book's part names hold it, whether this process or a server speaks. Whatever the engine
        or the server adds to a request, such as a default, belongs here.
        """
        lora = await self.loras.find(voice.lora_for(lora))
        clip = NO_CLIP if voice.clip is None else await self.read_clip(voice.clip)
        sound = await self.decoding(lambda: (clip.reference_hash, clip.continuation_hash))
        model = await self.model.with_adapter(lora), astuple(self.prompts.preset.solver)
        return digest(model, sound, voice.transcript, voice.mode)

    def solver_of(self, request: Request) -> SolverSettings:
        return request.solver_settings(self.prompts.preset.solver)

    def build_prompt(self, request: Request, clip: PromptClip | None) -> BuiltPrompt:
        prompt = self.prompts.build(request, clip)
        if clip and clip.is_shared:
            prompt = replace(prompt, has_shared_clip=True)
        texts = [text for text in (request.text, request.instructions) if text]
        tokens = sum(len(self.prompts.tokenizer.encode(t)) for t in texts if not is_blank(t))
        return BuiltPrompt(prompt, tokens, prompt.reference.numel() + prompt.continuation.numel())

    async def generate(
        self, prompt: Prompt, request_id: str, deadline: Deadline | None
    ) -> AsyncGenerator[Chunk, None]:
        async with self.loras.holding(prompt.lora):
            lora = str(prompt.lora)  # vllm-omni's messages take no subclass
            plain = replace(prompt, lora=lora, caller=self._caller)
            async with aclosing(self.client.generate(plain, request_id, deadline)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def is_healthy(self) -> bool:
        return await self.client.is_healthy()

    async def _speak_design(self, request: Request) -> tuple[Samples, int]:
        """Generates without a permit, since the requests that wait for the voice may hold all."""
        prompt = await asyncio.to_thread(self.prompts.build, request)
        soon = LiveStream().deadline(0, 0, 0)  # a caller's first audio may wait for it
        made = self.client.generate(prompt, "voice-design", soon)
        return np.concatenate([chunk.audio async for chunk in made]), self.sample_rate
