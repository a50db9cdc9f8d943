"""Loudness by EBU R 128, and a gain that does not clip. Both are FFmpeg's filters."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from voxcpm2_talker.audio.clips import Samples

CEILING = 10 ** (-2 / 20)  # AAC and mp3 overshoot by up to a decibel or so
SILENT = -70.0  # LUFS, the standard's gate
FRAME = 4800  # samples. A graph holds buffers of this size until it is garbage collected


def loudness(parts: Iterable[Samples], rate: int) -> float:
    """Of all parts together, in LUFS."""
    level = SILENT
    for frame in _filtered(parts, rate, "ebur128", "metadata=1"):
        level = float(frame.metadata.get("lavfi.r128.I", level))
    return level


def amplified(samples: Samples, decibels: float, rate: int) -> Samples:
    """Peaks that would pass the ceiling are turned down smoothly."""
    louder: Samples = samples * np.float32(10 ** (decibels / 20))
    if np.abs(louder).max(initial=0) <= CEILING:
        return louder
    options = f"limit={CEILING}:level=0:latency=1"
    frames = _filtered([louder], rate, "alimiter", options)
    limited = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.float32)
    return np.pad(limited, (0, max(0, len(louder) - len(limited))))[: len(louder)]


def _filtered(parts: Iterable[Samples], rate: int, name: str, options: str) -> Iterator[Any]:
    import av.filter

    graph, done = av.filter.Graph(), 0
    graph.threads = 1
    source = graph.add_abuffer(
        sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
    )
    graph.link_nodes(source, graph.add(name, options), graph.add("abuffersink")).configure()
    for samples in (p[at : at + FRAME] for p in parts for at in range(0, len(p), FRAME)):
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts, done = rate, done, done + len(samples)
        graph.push(frame)
        yield from _pulled(graph)
    graph.push(None)
    yield from _pulled(graph)


def _pulled(graph: Any) -> Iterator[Any]:
    with suppress(BlockingIOError, EOFError):
        while True:
            yield graph.pull()
