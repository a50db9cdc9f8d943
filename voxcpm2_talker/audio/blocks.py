"""Regroups chunks of samples into blocks of one size."""

from collections.abc import Iterable, Iterator

import numpy as np

from voxcpm2_talker.audio.clips import Samples


def in_blocks(chunks: Iterable[Samples], size: int) -> Iterator[Samples]:
    """Yields the samples in blocks of `size`, and then any rest."""
    waiting: list[Samples] = []
    count = 0
    for chunk in chunks:
        waiting.append(chunk)
        count += len(chunk)
        if count >= size:
            *blocks, rest = np.split(np.concatenate(waiting), range(size, count + 1, size))
            yield from blocks
            waiting = [rest]
            count = len(rest)
    if count:
        yield np.concatenate(waiting)
