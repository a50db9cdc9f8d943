"""Changes the speed and the rate of speech that arrives in chunks.

Each stage keeps its state from chunk to chunk, so the result has no seams.
"""

from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from voxcpm2_talker.audio.clips import Samples

NO_SAMPLES: Samples = np.zeros(0, np.float32)
FRAME = 1920  # atempo holds back as much as it is given at once


class Stretcher:
    """Changes the speed and keeps the pitch.

    `n` samples become `n / speed`, or a little more if they end in sound.
    """

    def __init__(self, rate: int, speed: float) -> None:
        import av.filter

        self._rate = rate
        self._speed = speed
        self._taken = self._given = 0
        # Beyond these, one atempo refuses or skips samples.
        tempos = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        graph = av.filter.Graph()
        graph.threads = 1  # or each stream starts one for every core
        source = graph.add_abuffer(
            sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
        )
        filters = [graph.add("atempo", str(tempo)) for tempo in tempos]
        graph.link_nodes(source, *filters, graph.add("abuffersink")).configure()
        self._graph: Any = graph

    def __call__(self, samples: Samples, is_last: bool) -> Samples:
        self._taken += len(samples)
        self._push(samples)
        stretched = self._ending() if is_last else self._pull()
        self._given += len(stretched)
        return stretched

    def _ending(self) -> Samples:
        """Returns what the filters hold, by pushing it out with silence that is then removed."""
        self._push(np.zeros(self._rate, np.float32))
        rest = self._pull()
        owed = round(self._taken / self._speed) - self._given
        return rest[: max(owed, len(np.trim_zeros(rest, "b")))]

    def _push(self, samples: Samples) -> None:
        import av

        for start in range(0, len(samples), FRAME):
            part = samples[None, start : start + FRAME]
            frame = av.AudioFrame.from_ndarray(part, format="flt", layout="mono")
            frame.sample_rate = self._rate
            self._graph.push(frame)

    def _pull(self) -> Samples:
        parts = [NO_SAMPLES]
        with suppress(BlockingIOError):
            while True:
                parts.append(self._graph.pull().to_ndarray()[0])
        return np.concatenate(parts)


class Resampler:
    def __init__(self, source: int, target: int) -> None:
        import soxr

        # At 8 kHz, HQ's first block is longer than a patch less its fade, which costs a step.
        quality = "VHQ" if target == 8000 else "HQ"
        self._stream = soxr.ResampleStream(source, target, 1, dtype="float32", quality=quality)

    def __call__(self, samples: Samples, is_last: bool) -> Samples:
        resampled: Samples = self._stream.resample_chunk(samples, last=is_last)
        return resampled
