"""Checks a batch before any launch, on host integers, so that nothing waits for the device.

A graph reads its buffers blindly: one missing row would put every later request's input on its
neighbour's slot.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.step.plan import Span
from voxcpm2_talker.step.rows import Batch, Slots

Runs = list[tuple[str, range]]


class RowMismatch(Exception):
    """Raised before any launch. `faults` says which requests are to blame, and why."""

    def __init__(self, faults: dict[str, str]) -> None:
        super().__init__(faults)
        self.faults = faults


def check_rows(batch: Batch[Any], block_size: int) -> None:
    """Raises `RowMismatch` unless the rows and the slots list the same positions in order."""
    rows = [(r.req_id, range(r.start, r.start + len(r.patches))) for r in batch.residual_inputs]
    slots = [(s.req_id, s.positions) for s in batch.slot_mapping]
    if rows != slots:
        raise RowMismatch(_unequal(rows, slots) or _out_of_order(rows, slots))
    strays = [s.req_id for s in batch.slot_mapping if not _in_own_blocks(s, block_size)]
    if strays:
        raise RowMismatch(dict.fromkeys(strays, "slot_mapping leaves the request's own blocks"))


def _unequal(rows: Runs, slots: Runs) -> dict[str, str]:
    faults = {}
    for req_id in {req_id for req_id, _ in rows + slots}:
        held, mapped = ([run for who, run in runs if who == req_id] for runs in (rows, slots))
        if held != mapped:
            faults[req_id] = (
                f"residual_inputs has {_describe(held)}, but slot_mapping has {_describe(mapped)}"
            )
    return faults


def _describe(runs: list[range]) -> str:
    return " and ".join(f"{len(run)} rows from position {run.start}" for run in runs) or "no rows"


def _out_of_order(rows: Runs, slots: Runs) -> dict[str, str]:
    moved = (row[0] for row, slot in zip(rows, slots, strict=True) if row != slot)
    return dict.fromkeys(moved, "residual_inputs and slot_mapping are in different orders")


def _in_own_blocks(entry: Slots, size: int) -> bool:
    for position, slot in enumerate(entry.slots, entry.start):
        if divmod(slot, size) != (entry.blocks[position // size], position % size):
            return False
    return True


def block_faults(spans: Mapping[str, Span], cache: CacheShape) -> dict[str, str]:
    """Returns the requests whose KV blocks are invalid in this step, each with the reason."""
    blocks = list(chain.from_iterable(span.blocks for span in spans.values()))
    outside, shared = _odd_blocks(blocks, cache.num_blocks)
    faults = {req_id: _block_fault(span, cache, outside, shared) for req_id, span in spans.items()}
    return {req_id: fault for req_id, fault in faults.items() if fault}


def _odd_blocks(blocks: list[int], count: int) -> tuple[set[int], set[int]]:
    """Returns the blocks outside the cache, and those listed twice. One sort finds both."""
    ordered = np.sort(np.fromiter(blocks, np.int64, len(blocks)))
    outside = ordered[(ordered < 0) | (ordered >= count)]
    return set(outside.tolist()), set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())


def _block_fault(span: Span, cache: CacheShape, outside: set[int], shared: set[int]) -> str | None:
    if not 0 <= span.positions.start < span.positions.stop <= cache.max_length:
        return f"its span is empty or outside the context of {cache.max_length} positions"
    if len(span.blocks) * cache.block_size < span.positions.stop:
        return "its KV blocks do not cover its span"
    if outside and not outside.isdisjoint(span.blocks):
        return "one of its KV blocks is outside the cache"
    # Blocks that are only read may be shared. The ledger knows whether they hold the right past.
    if shared and not shared.isdisjoint(span.blocks[span.positions.start // cache.block_size :]):
        return "one of its KV blocks was handed out twice"
    return None
