"""The few shapes that a pass is padded to, since a graph has one shape."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from voxcpm2_talker.model.kv_cache import CacheShape

SHORTEST_CONTEXT = 256
FEW_ROWS = (1, 2, 3, 4, 6, 8, 12)
ROW_STEP = 8
PREFILL_ROWS = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Buckets:
    rows: Sequence[int]
    blocks: Sequence[int]  # widths of the block table

    @classmethod
    def exact(cls, max_rows: int, cache: CacheShape) -> "Buckets":
        """Returns a bucket for every size, since padding gains nothing without graphs."""
        return cls(range(1, max_rows + 1), range(1, cache.max_blocks + 1))

    @classmethod
    def for_decode(cls, max_rows: int, cache: CacheShape, by_context: bool) -> "Buckets":
        """Returns the decode buckets. From 16 on rows go by eights, to keep padding small."""
        rows = *FEW_ROWS, *range(2 * ROW_STEP, max_rows + ROW_STEP, ROW_STEP)
        return cls(sorted({min(n, max_rows) for n in rows}), _widths(cache, by_context))

    @classmethod
    def for_prefill(cls, cache: CacheShape, by_context: bool) -> "Buckets":
        """Returns the prefill buckets, with one row for each position.

        If attention pays for the block table's whole width, only the narrowest gets graphs.
        """
        longest = min(cache.max_length, cache.num_blocks * cache.block_size)
        return cls(sorted({min(n, longest) for n in PREFILL_ROWS}), _widths(cache, by_context)[:1])

    def holds(self, rows: int, blocks: int) -> bool:
        return rows <= self.rows[-1] and blocks <= self.blocks[-1]

    def rows_for(self, count: int) -> int:
        return self.rows[bisect_left(self.rows, count)]

    def blocks_for(self, count: int) -> int:
        return self.blocks[bisect_left(self.blocks, count)]


def _widths(cache: CacheShape, by_context: bool) -> list[int]:
    if not by_context:
        return [cache.max_blocks]
    contexts = {SHORTEST_CONTEXT * 4**i for i in range(cache.max_length.bit_length())}
    return sorted({math.ceil(min(n, cache.max_length) / cache.block_size) for n in contexts})
