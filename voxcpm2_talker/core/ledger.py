"""What each KV block holds, as the talker wrote it.

The scheduler says where a request's past is. This is the second account: it stops a request from
reading a block that was given away, never written, or cached for another voice or adapter.
"""

import math
from collections.abc import Hashable, Mapping

from voxcpm2_talker.cuda_graphs.check import RowMismatch
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.state.registry import Registry
from voxcpm2_talker.state.request_state import RequestState
from voxcpm2_talker.step.plan import Span

NOT_ITS_PAST = "its KV blocks do not hold its earlier positions"


class Ledger:
    def __init__(self, shape: CacheShape) -> None:
        self._size = shape.block_size
        # For each block: whose sequence it holds, and up to which position.
        self._authors: list[Hashable] = [None] * shape.num_blocks
        self._ends = [0] * shape.num_blocks
        self._full = [self._size * (index + 1) for index in range(shape.max_blocks)]

    def check(self, spans: Mapping[str, Span], registry: Registry) -> None:
        """A request without state is left to the check of the rows."""
        states = registry.among(spans)
        if lost := [s.req_id for s in states if not self._holds_past(s, spans[s.req_id])]:
            raise RowMismatch(dict.fromkeys(lost, NOT_ITS_PAST))

    def _holds_past(self, state: RequestState, span: Span) -> bool:
        return self._holds(state, span, span.positions.start)

    def holds_newest(self, state: RequestState, span: Span) -> bool:
        """Whether the span is only the request's newest position, and that is written already."""
        return span.positions.start == state.length - 1 and self._holds(state, span, state.length)

    def _holds(self, state: RequestState, span: Span, past: int) -> bool:
        """Every block before `past` is the request's, and all but the last are full."""
        if not (count := math.ceil(past / self._size)):
            return True
        blocks = span.blocks[:count]
        ends = [self._ends[block] for block in blocks]
        return (
            [self._authors[block] for block in blocks] == state.authors(count, self._size)
            and past <= ends.pop() <= count * self._size
            and ends == self._full[: count - 1]
        )

    def begin(self, spans: Mapping[str, Span], registry: Registry) -> None:
        """Until `commit`, the positions count as unwritten, since the pass may fail halfway."""
        for state in registry.among(spans):
            self._write(state, spans[state.req_id], spans[state.req_id].positions.start)

    def commit(self, spans: Mapping[str, Span], registry: Registry) -> None:
        for req_id, span in spans.items():
            self._write(registry[req_id], span, span.positions.stop)

    def _write(self, state: RequestState, span: Span, written: int) -> None:
        first = span.positions.start - span.positions.start % self._size
        for start in range(first, span.positions.stop, self._size):
            block = span.blocks[start // self._size]
            self._authors[block] = state.kv_owner(start)
            self._ends[block] = min(written, start + self._size)
