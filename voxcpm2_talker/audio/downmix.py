"""Mixes a clip's channels down to one, a block at a time, since all of them can take 370 MB."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.audio.limits import MAX_SECONDS
from voxcpm2_talker.errors import RequestError

Samples = NDArray[np.float32]
Block = NDArray[np.float32]  # [frames, channels]

# The energy of the channels' sum, over the sum of their energies. Unrelated channels give 1.
CANCELLED = 0.1
MAX_PEAK = 16  # lossy codecs and mixes overshoot 1, but not by this much


def downmix(blocks: Callable[[], Iterable[Block]], rate: int) -> Samples:
    """Returns the mean of the channels, or the loudest of them if they are in opposite phase."""
    room = np.empty(MAX_SECONDS * rate, np.float32)  # it takes memory only where it is written
    meter = Meter()
    samples = _fill(room, map(meter.mean, blocks()))
    if meter.is_cancelled:
        samples = _fill(room, (block[:, meter.loudest] for block in blocks()))
    return samples


class Meter:
    """Averages each block's channels, and sums the energy before and after."""

    def __init__(self) -> None:
        self._of_channels: NDArray[np.float64] = np.zeros(1)
        self._of_mean = 0.0

    def mean(self, block: Block) -> Samples:
        if not np.isfinite(block).all():
            raise RequestError("ref_audio holds NaN or infinite samples")
        if (peak := np.abs(block).max(initial=0)) > MAX_PEAK:
            raise RequestError(
                f"ref_audio's samples reach {peak:.0f}, but floats must be from -1 to 1; "
                "divide the values of 16-bit audio by 32768"
            )
        mean: Samples = block.mean(axis=1)
        self._of_channels = self._of_channels + np.square(block, dtype=np.float64).sum(axis=0)
        self._of_mean += np.square(mean, dtype=np.float64).sum()
        return mean

    @property
    def is_cancelled(self) -> bool:
        of_sum = self._of_mean * len(self._of_channels) ** 2
        return bool(of_sum < CANCELLED * self._of_channels.sum())

    @property
    def loudest(self) -> int:
        return int(self._of_channels.argmax())


def _fill(room: Samples, parts: Iterable[Samples]) -> Samples:
    """Copies the parts into `room` and refuses more, since a small file can unpack to hours."""
    end = 0
    for part in parts:
        start, end = end, end + len(part)
        if end > len(room):
            raise RequestError(f"ref_audio is longer than the limit of {MAX_SECONDS} seconds")
        room[start:end] = part
    return room[:end]
