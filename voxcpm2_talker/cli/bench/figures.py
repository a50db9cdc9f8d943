"""Computes a scenario's figures from its rounds. Times are in seconds."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from voxcpm2_talker.cli.bench.traffic import Round, Timing
from voxcpm2_talker.scheduling.playback import Playback

SAME_CHUNK_SECONDS = 0.001  # reads this close together are one chunk that the network split


@dataclass(frozen=True)
class Spread:
    """A figure's median, lowest and highest value over the rounds."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(median(values), min(values), max(values))


@dataclass(frozen=True)
class Figures:
    requests: int
    rtf: Spread  # a request's time over its audio's, the wait for first audio included
    first_audio_p50: float
    first_audio_p95: float
    requests_per_second: Spread
    audio_per_second: Spread
    gap_p50: float  # between one stream's chunks
    gap_max: float
    underruns: int
    stalled: float
    peak_memory_bytes: int | None


def summarise(rounds: list[Round]) -> Figures:
    """Returns the figures of rounds in which no request failed."""
    timings = [timing for each in rounds for timing in each.timings]
    waits = [timing.chunks[0][0] - timing.sent for timing in timings]
    pairs = (pair for timing in timings for pair in pairwise(timing.chunks))
    gaps = [gap for early, late in pairs if (gap := late[0] - early[0]) > SAME_CHUNK_SECONDS] or [
        0.0
    ]
    silences = [stall for timing in timings for stall in stalls(timing)]
    return Figures(
        requests=len(timings),
        rtf=Spread.of([fmean(_rtf(t) for t in r.timings if not t.interrupts) for r in rounds]),
        first_audio_p50=median(waits),
        first_audio_p95=float(np.percentile(waits, 95)),
        requests_per_second=Spread.of([len(each.timings) / _wall(each) for each in rounds]),
        audio_per_second=Spread.of([sum(map(_audio, r.timings)) / _wall(r) for r in rounds]),
        gap_p50=median(gaps),
        gap_max=max(gaps),
        underruns=len(silences),
        stalled=sum(silences),
        peak_memory_bytes=max((m for each in rounds for m in each.memory if m), default=None),
    )


def stalls(timing: Timing, buffer: float = 0) -> list[float]:
    """Returns the silences of a player that starts `buffer` seconds after the first chunk."""
    (first_arrival, first_seconds), *others = timing.chunks
    playback = Playback()
    playback.add(buffer + first_seconds, first_arrival)
    found = []
    for arrival, seconds in others:
        if arrival > playback.runs_out_at + SAME_CHUNK_SECONDS:
            found.append(arrival - playback.runs_out_at)
        playback.add(seconds, arrival)
    return found


def _audio(timing: Timing) -> float:
    return sum(seconds for _, seconds in timing.chunks)


def _rtf(timing: Timing) -> float:
    return (timing.chunks[-1][0] - timing.sent) / _audio(timing)


def _wall(each: Round) -> float:
    return max(t.chunks[-1][0] for t in each.timings) - min(t.sent for t in each.timings)
