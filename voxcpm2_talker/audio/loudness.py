"""Measures loudness by EBU R 128, and applies a gain that does not clip, both with FFmpeg."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.filters import Filter

CEILING = 10 ** (-2 / 20)  # AAC and mp3 overshoot by up to a decibel or so
SILENT = -70.0  # LUFS, the standard's gate


class LoudnessMeter:
    """Measures the integrated loudness of all samples that are added."""

    def __init__(self, rate: int) -> None:
        self._filter = Filter(rate, "ebur128", "metadata=1")
        self._level = SILENT

    def add(self, samples: Samples) -> None:
        self._read(self._filter.push(samples))

    def finish(self) -> float:
        """Returns the loudness in LUFS."""
        self._read(self._filter.finish())
        return self._level

    def _read(self, frames: Iterable[Any]) -> None:
        for frame in frames:
            self._level = float(frame.metadata.get("lavfi.r128.I", self._level))


def amplified(samples: Samples, decibels: float, rate: int) -> Samples:
    """Applies a gain, and smoothly turns down the peaks that would pass the ceiling."""
    louder: Samples = samples * np.float32(10 ** (decibels / 20))
    if np.abs(louder).max(initial=0) <= CEILING:
        return louder
    limiter = Filter(rate, "alimiter", f"limit={CEILING}:level=0:latency=1")
    frames = [*limiter.push(louder), *limiter.finish()]
    limited = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.float32)
    return np.pad(limited, (0, max(0, len(louder) - len(limited))))[: len(louder)]
