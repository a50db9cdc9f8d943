"""`Engine`: speech from Python, on the embedded backend."""

import asyncio
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Unpack

import numpy as np

from voxcpm2_talker.api import bridge
from voxcpm2_talker.api.speech import Speech
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.files import files_among
from voxcpm2_talker.backends.embedded.client import EmbeddedClient
from voxcpm2_talker.backends.embedded.loop import Loop
from voxcpm2_talker.backends.embedded.startup import start_talker
from voxcpm2_talker.errors import GenerationError, RequestError, TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_checkpoint, load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Options, Request
from voxcpm2_talker.machine.device import pick_batch_size, pick_device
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


class Engine:
    """VoxCPM2 in this process. Threads may share one, and their requests are batched together."""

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
        folder = find_checkpoint(model)
        catalogue = Voices(folder, None if voices is None else _paths(voices))
        self._device = str(chosen)
        self._aligner = aligner_of(aligner, self._device)
        precision = DTYPES[dtype] if dtype else None
        network = load_checkpoint(folder, chosen, precision, quantization, loras=_paths(loras))
        talker = start_talker(network, max_batch_size, solver=chosen_preset.solver)
        max_length = talker.cache.shape.max_length
        prompts = PromptBuilder(folder, max_length, network.adapters.names, chosen_preset)
        client = EmbeddedClient(Loop(talker, max_batch_size))
        ahead = max(1, max_batch_size // 2)  # a long text leaves room for other threads
        fingerprint = ModelFingerprint(folder, network.config.dtype, quantization, _paths(loras))
        self._synthesizer = Synthesizer(client, prompts, catalogue, fingerprint, ahead=ahead)

    @property
    def sample_rate(self) -> int:
        """The model's rate, which speech has unless its request names another."""
        return self._synthesizer.sample_rate

    @property
    def voices(self) -> list[str]:
        """The names that `voice` takes."""
        return self._synthesizer.voices.names()

    def speak(self, text: str | Request, **options: Unpack[Options]) -> Speech:
        """Returns the whole speech. `options` are `Request`'s fields."""
        speech = bridge.run(self._whole(self._session(text, options, "segments")))
        if speech.error is not None:
            raise GenerationError(speech.error)
        return speech

    def stream(
        self, text: str | Request, **options: Unpack[Options]
    ) -> Generator[Speech, None, None]:
        """Yields the speech a patch at a time, as it is made. Closing it ends the request."""
        return self._stream(self._session(text, options, "live"))

    def speak_many(
        self, texts: Iterable[str | Request], **options: Unpack[Options]
    ) -> list[Speech]:
        """Returns one speech for each text, made in batches. All are checked before any is spoken.

        One that fails later does not raise, which would lose the others: see its `error`.
        """
        if isinstance(texts, str):
            raise RequestError("speak_many takes several texts; use speak for one")
        source = options.get("ref_audio")
        clip = None if source is None else SharedClip.of(self._synthesizer, source)
        sessions = []
        for index, text in enumerate(texts):
            try:
                sessions.append(self._session(text, options, "segments", clip))
            except RequestError as error:
                raise RequestError(f"texts[{index}]: {error}") from error
        return bridge.run(self._all(sessions))

    def _session(
        self, text: str | Request, options: Options, pace: Pace, clip: SharedClip | None = None
    ) -> SynthesisSession:
        """Opens and prepares a session, so that a bad request is refused here."""
        request = (
            replace(text, **options) if isinstance(text, Request) else Request(text, **options)
        )
        session = SynthesisSession(
            self._synthesizer, request, pace, clip=clip, aligner=self._aligner
        ).close()
        bridge.run(session.prepare())
        return session

    async def _all(self, sessions: list[SynthesisSession]) -> list[Speech]:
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

    def _stream(self, session: SynthesisSession) -> Generator[Speech, None, None]:
        with closing(bridge.audio_of(session)) as spoken:
            for audio in spoken:
                yield self._speech(session, audio.samples, audio.words)

    def _speech(self, session: SynthesisSession, audio: Samples, words: Iterable[Word]) -> Speech:
        return Speech(
            audio=audio,
            sample_rate=session.sample_rate,
            seed=session.seed,
            finish_reason=session.finish_reason,
            words=tuple(words),
            _inputs=files_among([session.request.ref_audio, *self._synthesizer.voices.clip_files]),
        )


class EngineInternals(NamedTuple):
    synthesizer: Synthesizer
    aligner: Aligner
    device: str


def internals_of(engine: Engine) -> EngineInternals:
    """Returns what books and `say` need to open sessions of their own. It is not public."""
    return EngineInternals(engine._synthesizer, engine._aligner, engine._device)


def aligner_of(whisper: str | Path | None, device: str) -> Aligner:
    if whisper is None:
        return estimate
    from voxcpm2_talker.synthesis.whisper import WhisperAligner

    return WhisperAligner(whisper, device)


def _paths(named: Mapping[str, str | Path] | None) -> dict[str, Path]:
    return {name: Path(path) for name, path in (named or {}).items()}
