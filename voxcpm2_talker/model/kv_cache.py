"""The paged KV cache of both LMs, and attention over it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from voxcpm2_talker.model.config import ModelConfig


@dataclass(frozen=True)
class CacheShape:
    num_blocks: int
    block_size: int
    max_length: int  # of one request, in positions

    @property
    def scratch_block(self) -> int:
        """One block beyond those that a scheduler hands out. Padding rows live here."""
        return self.num_blocks


def cache_layers(config: ModelConfig) -> int:
    return config.base_lm.layers + config.residual_lm.layers


def bytes_per_position(config: ModelConfig) -> int:
    lm = config.base_lm
    return cache_layers(config) * 2 * lm.kv_heads * lm.head_dim * config.dtype.itemsize


class KVCache:
    """Starts as uninitialised memory: attention reads only the slots that a request wrote."""

    def __init__(self, config: ModelConfig, shape: CacheShape, device: torch.device) -> None:
        if shape.max_length > config.max_positions:
            raise ValueError(f"this model has only {config.max_positions} positions")
        self.shape = shape
        slots = (shape.num_blocks + 1) * shape.block_size
        size = (cache_layers(config), 2, slots, config.base_lm.kv_heads, config.base_lm.head_dim)
        self.data = torch.empty(size, dtype=config.dtype, device=device)

    def write(self, layer: int, slots: Tensor, keys: Tensor, values: Tensor) -> None:
        self.data[layer].index_copy_(1, slots, torch.stack([keys, values]))

    def read(self, layer: int, slots: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, length] slots -> keys and values, each [rows, kv_heads, length, head_dim]"""
        found = self.data[layer].index_select(1, slots.flatten())
        keys, values = found.unflatten(1, slots.shape).transpose(2, 3)
        return keys, values

    def slots_of(self, blocks: Tensor) -> Tensor:
        """[..., blocks] -> [..., blocks * block_size]"""
        size = self.shape.block_size
        return (blocks.unsqueeze(-1) * size + torch.arange(size, device=blocks.device)).flatten(-2)


class DecodeAttention:
    """One new position a row. Shapes depend on the block table's alone, so it can be captured."""

    def __init__(self, cache: KVCache, slots: Tensor, positions: Tensor, blocks: Tensor) -> None:
        self.cache, self.slots = cache, slots
        history = cache.slots_of(blocks)
        seen = torch.arange(history.shape[1], device=slots.device) <= positions.unsqueeze(1)
        # A mask does not stop NaN, which an unwritten slot may hold. Read the row's own instead.
        self.history = torch.where(seen, history, slots.unsqueeze(1))
        self.mask = seen.view(len(seen), 1, 1, -1)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.cache.write(layer, self.slots, k, v)
        keys, values = self.cache.read(layer, self.history)
        # The heads that share a KV head act as its queries, so keys need no repeating.
        grouped = q.unflatten(1, (k.shape[1], -1))
        return F.scaled_dot_product_attention(grouped, keys, values, self.mask).flatten(1, 2)


class PrefillAttention:
    """Runs of consecutive positions, end to end. Each run sees its own request's past."""

    def __init__(
        self, cache: KVCache, slots: Tensor, runs: Sequence[tuple[range, Sequence[int]]]
    ) -> None:
        self.cache, self.slots = cache, slots
        self.counts = [len(positions) for positions, _ in runs]
        self.pasts = [self._past(positions, blocks) for positions, blocks in runs]

    def _past(self, positions: range, blocks: Sequence[int]) -> tuple[Tensor, Tensor]:
        device = self.slots.device
        history = self.cache.slots_of(torch.tensor(blocks, device=device))
        mask = torch.ones(len(positions), positions.stop, dtype=torch.bool, device=device)
        return history.narrow(0, 0, positions.stop).unsqueeze(0), mask.tril(positions.start)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.cache.write(layer, self.slots, k, v)
        runs = zip(q.split(self.counts), self.pasts, strict=True)
        return torch.cat([self._attend(layer, queries, *past) for queries, past in runs])

    def _attend(self, layer: int, q: Tensor, history: Tensor, mask: Tensor) -> Tensor:
        # CUDA's fused kernels take a mask or grouped heads, not both.
        group = q.shape[1] // self.cache.data.shape[3]
        keys, values = (t.repeat_interleave(group, 1) for t in self.cache.read(layer, history))
        out = F.scaled_dot_product_attention(q.transpose(0, 1).unsqueeze(0), keys, values, mask)
        return out.squeeze(0).transpose(0, 1)
