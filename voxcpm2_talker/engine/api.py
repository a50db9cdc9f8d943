"""The Python API."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from voxcpm2_talker.checkpoint import DEFAULT_MODEL, find_checkpoint, load_checkpoint
from voxcpm2_talker.device import check_quantization, pick_device
from voxcpm2_talker.engine.loop import Loop, Take
from voxcpm2_talker.engine.speech import Speech
from voxcpm2_talker.engine.startup import start_talker
from voxcpm2_talker.errors import GenerationError, RequestError, TalkerError
from voxcpm2_talker.model.config import DTYPES
from voxcpm2_talker.prompt import PromptBuilder
from voxcpm2_talker.request import Options, Request
from voxcpm2_talker.step import Result


class Engine:
    """VoxCPM2 in this process. Threads may share one, and their requests are batched together."""

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        device: str | None = None,
        dtype: Literal["float32", "bfloat16"] | None = None,
        max_batch_size: int = 16,
        quantization: Literal["int8"] | None = None,
    ) -> None:
        """`model` is a hub id, a folder or "demo". The rest default to what suits the machine."""
        if dtype not in (None, "float32", "bfloat16"):
            raise TalkerError(f"dtype must be float32 or bfloat16, not {dtype!r}")
        if max_batch_size < 1:
            raise TalkerError(f"max_batch_size must be at least 1, not {max_batch_size}")
        chosen = pick_device(device)
        check_quantization(quantization, chosen)  # before a download
        folder = find_checkpoint(model)
        network = load_checkpoint(folder, chosen, DTYPES[dtype] if dtype else None, quantization)
        talker = start_talker(network, max_batch_size)
        self._prompts = PromptBuilder(folder, talker.cache.shape.max_length)
        self._sample_rate = network.config.vae.out_sample_rate
        self._loop = Loop(talker, max_batch_size)

    @property
    def sample_rate(self) -> int:
        return self._sample_rate

    def speak(self, text: str | Request, **options: Unpack[Options]) -> Speech:
        """The whole take. `options` are `Request`'s fields."""
        return _checked(self._run([self._take(text, options)])[0])

    def stream(
        self, text: str | Request, **options: Unpack[Options]
    ) -> Generator[Speech, None, None]:
        """The take in chunks of one patch, as they are made. Closing it ends the request."""
        return self._stream(self._take(text, options))

    def speak_many(
        self, texts: Iterable[str | Request], **options: Unpack[Options]
    ) -> list[Speech]:
        """One take for each text, made in batches. All texts are checked before any is spoken.

        A take that fails later does not raise, which would lose the others: see its `error`.
        """
        if isinstance(texts, str):
            raise RequestError("speak_many takes several texts; use speak for one")
        takes = []
        for index, text in enumerate(texts):
            try:
                takes.append(self._take(text, options))
            except RequestError as error:
                raise RequestError(f"texts[{index}]: {error}") from error
        return self._run(takes)

    def _take(self, text: str | Request, options: Options) -> Take:
        request = text if isinstance(text, Request) else Request(text)
        return Take(self._prompts.build(replace(request, **options)))

    def _run(self, takes: list[Take]) -> list[Speech]:
        try:
            self._loop.submit(takes)
            return [self._speech(take, list(take.results())) for take in takes]
        finally:  # Ctrl-C must not leave them running
            for take in takes:
                take.abandoned = True

    def _stream(self, take: Take) -> Generator[Speech, None, None]:
        with closing(self._loop.stream(take)) as results:
            for result in results:
                yield _checked(self._speech(take, [result]))

    def _speech(self, take: Take, results: list[Result]) -> Speech:
        chunks = [result.audio.numpy() for result in results if result.audio is not None]
        return Speech(
            audio=np.concatenate([np.empty(0, np.float32), *chunks]),
            sample_rate=self.sample_rate,
            seed=take.prompt.seed,
            finish_reason=results[-1].finish_reason,
            error=results[-1].error,
        )


def _checked(speech: Speech) -> Speech:
    if speech.error is not None:
        raise GenerationError(speech.error)
    return speech
