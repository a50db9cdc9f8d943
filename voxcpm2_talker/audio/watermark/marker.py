"""Adds the mark to speech that arrives in chunks.

The mark is a gain for each frame and bin below 2 kHz. Only the difference that these gains make is
computed and added, so the audio keeps its length, its timing and its higher frequencies.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.nn import functional

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.stages import NO_SAMPLES
from voxcpm2_talker.audio.watermark import perth
from voxcpm2_talker.errors import GenerationError

# The exact mark depends on the next 214 ms, and waiting for them would delay first audio by a
# patch. With this much, and the last frame repeated for the rest, the error is far below the mark.
HELD_SECONDS = 0.02
FADE_SECONDS = 0.005
PAST_FRAMES = perth.REACH + 7  # and a window
PIECE_SECONDS = 2  # a long chunk is marked in pieces, so that streams get their turns between them


class Watermarker:
    """Holds the encoder, and the threads that run it for all sessions. Each takes one core."""

    def __init__(self, threads: int = 1) -> None:
        """Loads and warms the encoder. Raises `TalkerError` if its package is missing."""
        self._encoder = perth.Network(perth.read_weights(), "encoder.layers")
        self._threads = _serial_torch_threads(threads)
        rate = perth.TRAINED_RATE
        self._threads.submit(self._mark_of, np.zeros(rate // 4, np.float32), rate).result()

    async def mark_of(self, samples: Samples, rate: int) -> Samples:
        """Returns what must be added to the samples. Raises `GenerationError`."""
        try:
            return await asyncio.wrap_future(self._threads.submit(self._mark_of, samples, rate))
        except RuntimeError as error:
            raise GenerationError(f"the watermark could not be added: {error}") from error

    @torch.inference_mode()
    def _mark_of(self, samples: Samples, rate: int) -> Samples:
        spectrogram = perth.Spectrogram(rate)
        spectrum = spectrogram.of(torch.from_numpy(samples))
        levels = functional.pad(spectrogram.levels_of(spectrum), (0, perth.REACH), "replicate")
        gains = perth.gains_of(self._encoder(levels)[:, : -perth.REACH])
        spectrum[: perth.BINS] *= gains - 1
        spectrum[perth.BINS :] = 0
        mark = spectrogram.samples_of(spectrum, len(samples))
        if not mark.isfinite().all():
            raise GenerationError("the watermark could not be added: it is not finite")
        return mark.numpy()


class SegmentMarker:
    """Marks one segment. It holds back the end of each chunk until the next, or the last, comes."""

    def __init__(self, watermarker: Watermarker, rate: int) -> None:
        self.held = 0  # samples
        self._watermarker = watermarker
        self._rate = rate
        self._recent = NO_SAMPLES  # some that have left, and then the held ones
        self._rise = np.linspace(0, 1, round(FADE_SECONDS * rate), dtype=np.float32)
        self._earlier_mark = np.zeros_like(self._rise)  # of the first held samples

    async def __call__(self, samples: Samples, is_last: bool) -> Samples:
        size = PIECE_SECONDS * self._rate
        *pieces, last = np.split(samples, range(size, len(samples), size))
        marked = [await self._marked(piece, False) for piece in pieces]
        return np.concatenate([*marked, await self._marked(last, is_last)])

    async def _marked(self, samples: Samples, is_last: bool) -> Samples:
        audio = self._recent = np.concatenate([self._recent, samples], dtype=np.float32)
        self.held += len(samples)
        fade = len(self._rise)
        start = len(audio) - self.held
        end = len(audio) - (0 if is_last else round(HELD_SECONDS * self._rate))
        if end - start < (1 if is_last else fade):
            return NO_SAMPLES
        mark = (await self._watermarker.mark_of(audio, self._rate))[start:].copy()
        # Two estimates of the mark meet here, and would click without a crossfade.
        rise = self._rise[: len(mark)]
        mark[:fade] = rise * mark[:fade] + (1 - rise) * self._earlier_mark[: len(rise)]
        if is_last:
            mark[-fade:] *= rise[::-1]  # the segment ends at zero
        self._earlier_mark = mark[end - start :][:fade]
        self.held = len(audio) - end
        hop = self._rate // perth.FRAMES_A_SECOND
        self._recent = audio[max(0, end // hop - PAST_FRAMES) * hop :]
        marked: Samples = audio[start:end] + mark[: end - start]
        return marked


def _serial_torch_threads(count: int) -> ThreadPoolExecutor:
    """Starts threads on which torch uses one core, so that none competes with the engine's team.

    `set_num_threads` also sets the default of threads that start later, so that is put back.
    """
    default = torch.get_num_threads()
    all_started = threading.Barrier(count)

    def use_one_core() -> None:
        torch.get_num_threads()  # a thread's first call applies the default
        torch.set_num_threads(1)
        all_started.wait()

    threads = ThreadPoolExecutor(count, "voxcpm2-watermark")
    for started in [threads.submit(use_one_core) for _ in range(count)]:
        started.result()
    torch.set_num_threads(default)
    return threads
