"""The few shapes that a decode step is padded to, since a graph has one shape."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from voxcpm2_talker.model.kv_cache import CacheShape

SHORTEST_CONTEXT = 256


@dataclass(frozen=True)
class Buckets:
    rows: tuple[int, ...]
    blocks: tuple[int, ...]  # widths of the block table: attention pays for the whole width

    @classmethod
    def up_to(cls, max_rows: int, cache: CacheShape) -> "Buckets":
        """Rows go 1, 2, 3, 4, 6, 8, 12, ..., so under a third of a batch is padding."""
        rows = {base << shift for base in (1, 3) for shift in range(max_rows.bit_length())}
        contexts = {SHORTEST_CONTEXT * 4**i for i in range(cache.max_length.bit_length())}
        blocks = {math.ceil(min(n, cache.max_length) / cache.block_size) for n in contexts}
        return cls(tuple(sorted({min(n, max_rows) for n in rows})), tuple(sorted(blocks)))

    def rows_for(self, count: int) -> int:
        return self.rows[bisect_left(self.rows, count)]

    def blocks_for(self, count: int) -> int:
        return self.blocks[bisect_left(self.blocks, count)]
