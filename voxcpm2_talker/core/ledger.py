"""Records what the talker wrote into each KV block.

The scheduler says which blocks hold a request's earlier positions. This independent record stops a
request from reading a block that was reassigned, never written, or cached for another voice or
adapter.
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
        self._owners: list[Hashable] = [None] * shape.num_blocks
        self._ends = [0] * shape.num_blocks
        self._full = [self._size * (index + 1) for index in range(shape.max_blocks)]

    def check(self, spans: Mapping[str, Span], registry: Registry) -> None:
        """Raises `RowMismatch` for requests whose blocks do not hold their earlier positions.

        A request without state is left to `check_rows`.
        """
        states = registry.among(spans)
        lost = [s.req_id for s in states if not self._holds_past(s, spans[s.req_id])]
        if lost:
            raise RowMismatch(dict.fromkeys(lost, NOT_ITS_PAST))

    def _holds_past(self, state: RequestState, span: Span) -> bool:
        return self._holds(state, span, span.positions.start)

    def holds_newest(self, state: RequestState, span: Span) -> bool:
        """Returns whether the span is the request's newest position, and is already written."""
        return span.positions.start == state.length - 1 and self._holds(state, span, state.length)

    def _holds(self, state: RequestState, span: Span, past: int) -> bool:
        """Returns whether the request's own blocks hold all of its positions before `past`."""
        count = math.ceil(past / self._size)
        if not count:
            return True
        blocks = span.blocks[:count]
        ends = [self._ends[block] for block in blocks]
        return (
            [self._owners[block] for block in blocks] == state.kv_owners(count, self._size)
            and past <= ends.pop() <= count * self._size
            and ends == self._full[: count - 1]
        )

    def begin(self, spans: Mapping[str, Span], registry: Registry) -> None:
        """Marks the positions as unwritten until `commit`, since the pass may fail halfway."""
        for state in registry.among(spans):
            self._write(state, spans[state.req_id], spans[state.req_id].positions.start)

    def commit(self, spans: Mapping[str, Span], registry: Registry) -> None:
        for req_id, span in spans.items():
            self._write(registry[req_id], span, span.positions.stop)

    def _write(self, state: RequestState, span: Span, written: int) -> None:
        first = span.positions.start - span.positions.start % self._size
        for start in range(first, span.positions.stop, self._size):
            block = span.blocks[start // self._size]
            self._owners[block] = state.kv_owner(start)
            self._ends[block] = min(written, start + self._size)
