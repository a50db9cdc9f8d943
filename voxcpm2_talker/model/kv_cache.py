"""The paged KV cache of both LMs, and attention over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.model.ops import Ops, attend, gather, slots_of
from voxcpm2_talker.model.transformer import Attend, Rotation


@dataclass(frozen=True)
class CacheShape:
    num_blocks: int
    block_size: int
    max_length: int  # of one request, in positions

    @property
    def scratch_block(self) -> int:
        """One block beyond those that a scheduler hands out. Padding rows live here."""
        return self.num_blocks

    @property
    def max_blocks(self) -> int:
        """The most blocks that one request can need."""
        return math.ceil(self.max_length / self.block_size)


def cache_layers(config: ModelConfig) -> int:
    return config.base_lm.layers + config.residual_lm.layers


def bytes_per_position(config: ModelConfig) -> int:
    lm = config.base_lm
    return cache_layers(config) * 2 * lm.kv_heads * lm.head_dim * config.dtype.itemsize


class KVCache:
    """The keys and values of both LMs. Uninitialised, since attention reads only written slots."""

    def __init__(self, config: ModelConfig, shape: CacheShape, device: torch.device) -> None:
        if shape.max_length > config.max_positions:
            raise ValueError(f"this model has only {config.max_positions} positions")
        self.shape = shape
        self.in_use = False  # from the first request on, nothing may write test data here
        slots = (shape.num_blocks + 1) * shape.block_size
        size = (cache_layers(config), 2, slots, config.base_lm.kv_heads, config.base_lm.head_dim)
        self.data = torch.empty(size, dtype=config.dtype, device=device)


@dataclass(frozen=True)
class PagedAttention:
    """Attention for one position a row.

    Its shapes depend only on the block table's, so a graph can capture it.
    """

    ops: Ops
    cache: KVCache
    slots: Tensor
    positions: Tensor
    blocks: Tensor

    def __call__(self, layer: int, qkv: Tensor, rotation: Rotation) -> Tensor:
        data = self.cache.data[layer]
        block_size = self.cache.shape.block_size
        q = self.ops.store(data, self.slots, qkv, *rotation)
        return self.ops.attend_paged(data, q, self.positions, self.blocks, block_size)


class RunAttention:
    """Attention for runs of consecutive positions, each over its own request's KV blocks."""

    def __init__(
        self, ops: Ops, cache: KVCache, slots: Tensor, runs: Sequence[tuple[range, Sequence[int]]]
    ) -> None:
        self.ops = ops
        self.cache = cache
        self.slots = slots
        self.counts = [len(positions) for positions, _ in runs]
        self.pasts = [self._past(positions, blocks) for positions, blocks in runs]

    def _past(self, positions: range, blocks: Sequence[int]) -> tuple[Tensor, Tensor]:
        device = self.slots.device
        history = slots_of(torch.tensor(blocks, device=device), self.cache.shape.block_size)
        mask = torch.ones(len(positions), positions.stop, dtype=torch.bool, device=device)
        return history.narrow(0, 0, positions.stop).unsqueeze(0), mask.tril(positions.start)

    def __call__(self, layer: int, qkv: Tensor, rotation: Rotation) -> Tensor:
        data = self.cache.data[layer]
        q = self.ops.store(data, self.slots, qkv, *rotation)
        runs = zip(q.split(self.counts), self.pasts, strict=True)
        return torch.cat([_attend_run(data, queries, *past) for queries, past in runs])


@dataclass(frozen=True)
class JoinedAttention:
    """Attention for two kinds of rows in one batch.

    The `rest` attend last, since they may read what the `first` store.
    """

    first: Attend
    count: int  # rows of the first kind
    rest: Attend

    def __call__(self, layer: int, qkv: Tensor, rotation: Rotation) -> Tensor:
        first = _attend_rows(self.first, slice(self.count), layer, qkv, rotation)
        rest = _attend_rows(self.rest, slice(self.count, None), layer, qkv, rotation)
        return torch.cat([first, rest])


def _attend_rows(way: Attend, rows: slice, layer: int, qkv: Tensor, rotation: Rotation) -> Tensor:
    cos, sin = (None if table is None else table[rows] for table in rotation)
    return way(layer, qkv[rows], (cos, sin))


def _attend_run(cache: Tensor, q: Tensor, history: Tensor, mask: Tensor) -> Tensor:
    # CUDA's fused kernels take a mask or grouped heads, not both.
    group = q.shape[1] // cache.shape[2]
    keys, values = (half.repeat_interleave(group, 1) for half in gather(cache, history))
    return attend(q.transpose(0, 1).unsqueeze(0), keys, values, mask).squeeze(0).transpose(0, 1)
