"""What `Engine` and `AsyncEngine` share: loading the model, opening sessions and closing."""

import asyncio
import gc
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from voxcpm2_talker.api import bridge
from voxcpm2_talker.api.speech import Speech
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.files import files_among
from voxcpm2_talker.audio.watermark.marker import Watermarker
from voxcpm2_talker.backends.embedded.client import EmbeddedClient
from voxcpm2_talker.backends.embedded.loop import Loop
from voxcpm2_talker.backends.embedded.startup import start_talker
from voxcpm2_talker.errors import GenerationError, RequestError, TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_checkpoint, load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Options, Request
from voxcpm2_talker.machine.device import pick_batch_size, pick_device
from voxcpm2_talker.model.assembly import return_freed_memory
from voxcpm2_talker.model.config import DTYPES
from voxcpm2_talker.presets import PresetName, Quantization, find_preset
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.fingerprint import ModelFingerprint
from voxcpm2_talker.synthesis.session import Pace, SynthesisSession
from voxcpm2_talker.synthesis.source import SharedClip
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.synthesis.words import Aligner, Word, estimate
from voxcpm2_talker.voices import Voices

MIN_BATCH_SIZE = 16  # the default on a CPU and on small cards
CLOSED = "the engine is closed"


class EngineInternals(NamedTuple):
    synthesizer: Synthesizer
    aligner: Aligner
    device: str


class BaseEngine:
    """Holds the model. Its sessions run on the bridge's event loop, whoever waits for them."""

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        preset: PresetName = "exact",
        device: str | None = None,
        dtype: Literal["float32", "bfloat16"] | None = None,
        max_batch_size: int | None = None,
        quantization: Quantization | None = None,
        loras: Mapping[str, str | Path] | None = None,
        voices: Mapping[str, str | Path] | None = None,
        aligner: str | Path | None = None,
        watermark: bool = False,
    ) -> None:
        """Loads `model`: a hub id, a folder or "demo". The defaults suit the machine."""
        if dtype not in (None, "float32", "bfloat16"):
            raise TalkerError(f"dtype must be float32 or bfloat16, not {dtype!r}")
        if max_batch_size is not None and max_batch_size < 1:
            raise TalkerError(f"max_batch_size must be at least 1, not {max_batch_size}")
        chosen = pick_device(device)
        chosen_preset = find_preset(preset)
        quantization = chosen_preset.quantization(chosen.type, quantization)  # before a download
        max_batch_size = max_batch_size or pick_batch_size(chosen, MIN_BATCH_SIZE)
        watermarker = Watermarker() if watermark else None
        folder = find_checkpoint(model)
        catalogue = Voices(folder, None if voices is None else _paths(voices))
        self._mapped_clips = list(catalogue.clip_files)
        word_aligner = aligner_of(aligner, str(chosen))
        precision = DTYPES[dtype] if dtype else None
        network = load_checkpoint(folder, chosen, precision, quantization, loras=_paths(loras))
        talker = start_talker(network, max_batch_size, solver=chosen_preset.solver)
        max_length = talker.cache.shape.max_length
        prompts = PromptBuilder(folder, max_length, network.adapters.names, chosen_preset)
        self._loop = Loop(talker, max_batch_size)
        client = EmbeddedClient(self._loop)
        ahead = max(1, max_batch_size // 2)  # a long text leaves room for other threads
        fingerprint = ModelFingerprint(folder, network.config.dtype, quantization, _paths(loras))
        synthesizer = Synthesizer(
            client, prompts, catalogue, fingerprint, ahead=ahead, watermarker=watermarker
        )
        self._internals: EngineInternals | None = EngineInternals(
            synthesizer, word_aligner, str(chosen)
        )

    @property
    def sample_rate(self) -> int:
        """The model's rate, which speech has unless its request names another."""
        return internals_of(self).synthesizer.sample_rate

    @property
    def voices(self) -> list[str]:
        """The names that `voice` takes."""
        return internals_of(self).synthesizer.voices.names()

    def _session(
        self, text: str | Request, options: Options, pace: Pace, clip: SharedClip | None = None
    ) -> SynthesisSession:
        synthesizer, aligner, _ = internals_of(self)
        request = (
            replace(text, **options) if isinstance(text, Request) else Request(text, **options)
        )
        return SynthesisSession(synthesizer, request, pace, clip=clip, aligner=aligner).close()

    async def _speak(self, session: SynthesisSession) -> Speech:
        await session.prepare()
        speech = await self._whole(session)
        if speech.error is not None:
            raise GenerationError(speech.error)
        return speech

    async def _speak_many(self, texts: Iterable[str | Request], options: Options) -> list[Speech]:
        source = options.get("ref_audio")
        clip = None if source is None else SharedClip.of(internals_of(self).synthesizer, source)
        sessions = []
        for index, text in enumerate(texts):
            try:
                sessions.append(self._session(text, options, "segments", clip))
                await sessions[-1].prepare()
            except RequestError as error:
                raise RequestError(f"texts[{index}]: {error}") from error
        return await asyncio.gather(*map(self._whole, sessions))

    async def _whole(self, session: SynthesisSession) -> Speech:
        parts = [np.empty(0, np.float32)]
        error = None
        words: list[Word] = []
        try:
            async for event in session:
                if isinstance(event, Audio):
                    parts.append(event.samples)
                    words += event.words
        except TalkerError as failure:
            error = bridge.describe_failure(failure, session)
        return replace(self._speech(session, np.concatenate(parts), words), error=error)

    def _speech(self, session: SynthesisSession, audio: Samples, words: Iterable[Word]) -> Speech:
        return Speech(
            audio=audio,
            sample_rate=session.sample_rate,
            seed=session.seed,
            finish_reason=session.finish_reason,
            words=tuple(words),
            _inputs=files_among([session.request.ref_audio, *self._mapped_clips]),
        )

    def _close(self) -> None:
        self._internals = None
        self._loop.close(CLOSED)
        gc.collect()  # the model's modules refer to each other
        torch.cuda.empty_cache()
        return_freed_memory()


def internals_of(engine: BaseEngine) -> EngineInternals:
    """Returns what books and `say` need to open sessions of their own. It is not public."""
    if engine._internals is None:
        raise TalkerError(CLOSED)
    return engine._internals


def listed(texts: Iterable[str | Request]) -> list[str | Request]:
    """Returns the texts as a list. Call it in the user's thread, since a generator may block."""
    if isinstance(texts, str):
        raise RequestError("speak_many takes several texts; use speak for one")
    return list(texts)


def aligner_of(whisper: str | Path | None, device: str) -> Aligner:
    if whisper is None:
        return estimate
    from voxcpm2_talker.synthesis.recognition.whisper import WhisperAligner

    return WhisperAligner(whisper, device)


def _paths(named: Mapping[str, str | Path] | None) -> dict[str, Path]:
    return {name: Path(path) for name, path in (named or {}).items()}
