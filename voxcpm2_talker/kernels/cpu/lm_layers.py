"""Runs all layers of an LM in one call, for decode rows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.kernels.cpu import attention
from voxcpm2_talker.kernels.cpu.attention import Task, paged_tasks, require_within, store_rows
from voxcpm2_talker.kernels.cpu.jit import Array, array, kernel, routine, tensor
from voxcpm2_talker.kernels.cpu.layers import (
    Activations,
    FusedLayers,
    LayerWeights,
    Products,
    after_attention,
    before_attention,
    fusable,
)
from voxcpm2_talker.kernels.cpu.matmul.multiply import Scratch
from voxcpm2_talker.kernels.cpu.records import read
from voxcpm2_talker.kernels.cpu.team import barrier, parallel
from voxcpm2_talker.model.kv_cache import PagedAttention
from voxcpm2_talker.model.language_model import LanguageModel


class Pages(NamedTuple):
    """Attention's arguments: each row's KV slots and blocks, and its activations by head."""

    slots: Array
    positions: Array
    blocks: Array
    block_size: int
    cos: Array
    sin: Array
    qkv: Array
    queries: Array
    attended: Array
    workspace: Task


def fuse_lm(network: LanguageModel) -> "FusedLmLayers | None":
    """Returns the LM's fused layers, or None unless all of its weights are packed in panels.

    A prefill uses the same products, so both give a row the same bits.
    """
    linears = (layer.linears() for layer, _ in network.steps)
    products = fusable(network, [[linear.packed for linear in own] for own in linears])
    return FusedLmLayers(network, products) if products else None


class FusedLmLayers(FusedLayers):
    def __init__(self, network: LanguageModel, products: Products) -> None:
        super().__init__(network, products)
        self._first_cache_layer = network.first_cache_layer

    def __call__(self, x: Tensor, paged: PagedAttention) -> Tensor:
        """Does what `LanguageModel.forward` does."""
        config = self._network.config
        threads = torch.get_num_threads()
        stream = array(x).copy()
        qkv_width = (config.heads + 2 * config.kv_heads) * config.head_dim
        flat = self._activations(stream, np.empty((len(x), qkv_width), stream.dtype))
        flat.normed[:] = array(self._network.first_norm(x))
        rest = flat, self._pages(paged, flat, threads), self._scratch()
        cache = array(paged.cache.data)[self._first_cache_layer :]
        _layers(threads, (cache, *self._records, *rest))
        return tensor(flat.normed)

    def _pages(self, paged: PagedAttention, flat: Activations, threads: int) -> Pages:
        config = self._network.config
        block_size = paged.cache.shape.block_size
        rows = len(flat.x)
        dim = config.head_dim
        slots = array(paged.slots, rows)
        positions = array(paged.positions, rows)
        blocks = array(paged.blocks.int(), rows, -1)
        require_within(slots, paged.cache.data.shape[2])
        require_within(positions, blocks.shape[1] * block_size)
        require_within(blocks, paged.cache.data.shape[2] // block_size)
        rotation = attention.rotation(*self._network.rotation(paged.positions), rows, dim)
        attended = flat.attended.reshape(rows, -1, dim)
        by_head = flat.qkv.reshape(rows, -1, dim), np.empty_like(attended), attended
        longest = int(positions.max()) + 1
        workspace = attention.tasks(threads, config.heads // config.kv_heads, longest, dim)
        return Pages(slots, positions, blocks, block_size, *rotation, *by_head, workspace)


@kernel
def _layers(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, _steps, args)


@routine
def _steps(
    caches: Array, layers: Array, like: LayerWeights, a: Activations, p: Pages, s: Scratch
) -> None:
    for index in range(len(layers)):
        w, cache = read(layers[index], like), caches[index]
        before_attention(w, a, s)
        store_rows(cache, p.slots, p.qkv, p.cos, p.sin, p.queries)
        barrier()
        paged_tasks(cache, p.queries, p.positions, p.blocks, p.block_size, p.attended, p.workspace)
        after_attention(w, a, s)
        barrier()
