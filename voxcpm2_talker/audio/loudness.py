"""Measures loudness by EBU R 128, and applies a gain that does not clip, both with FFmpeg."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from voxcpm2_talker.audio.clips import Samples

CEILING = 10 ** (-2 / 20)  # AAC and mp3 overshoot by up to a decibel or so
SILENT = -70.0  # LUFS, the standard's gate
FRAME = 4800  # samples. A graph holds buffers of this size until it is garbage collected


class LoudnessMeter:
    """Measures the integrated loudness of all samples that are added."""

    def __init__(self, rate: int) -> None:
        self._filter = _Filter(rate, "ebur128", "metadata=1")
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
    limiter = _Filter(rate, "alimiter", f"limit={CEILING}:level=0:latency=1")
    frames = [*limiter.push(louder), *limiter.finish()]
    limited = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.float32)
    return np.pad(limited, (0, max(0, len(louder) - len(limited))))[: len(louder)]


class _Filter:
    """One FFmpeg filter. Both methods yield the frames that have become ready."""

    def __init__(self, rate: int, name: str, options: str) -> None:
        import av.filter

        graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add_abuffer(
            sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
        )
        graph.link_nodes(source, graph.add(name, options), graph.add("abuffersink")).configure()
        self._graph: Any = graph
        self._rate = rate
        self._pushed = 0

    def push(self, samples: Samples) -> Iterator[Any]:
        import av

        for start in range(0, len(samples), FRAME):
            part = samples[None, start : start + FRAME]
            frame = av.AudioFrame.from_ndarray(part, format="flt", layout="mono")
            frame.sample_rate = self._rate
            frame.pts = self._pushed
            self._pushed += frame.samples
            self._graph.push(frame)
            yield from self._pull()

    def finish(self) -> Iterator[Any]:
        self._graph.push(None)
        yield from self._pull()

    def _pull(self) -> Iterator[Any]:
        with suppress(BlockingIOError, EOFError):
            while True:
                yield self._graph.pull()
