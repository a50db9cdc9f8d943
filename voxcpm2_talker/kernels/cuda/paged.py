"""Attention over the paged KV cache.

A row's keys are split among programs, and a second launch merges their parts, so that one stream
keeps a whole GPU busy.

The grid depends on shapes alone, which suits a graph. Where a row's keys are cut depends on its
own length and on the number of rows, never on what the others hold.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from voxcpm2_talker.kernels.cuda.common import (
    columns_for,
    dot,
    has_narrow_dots,
    launch,
    load,
    rounded,
    tile_for,
)

KEYS = 32  # in a tile
MIN_TILES = 2  # of a part: a shorter one would cost more to merge than to make
MAX_PARTS = 64
PROGRAMS = 512  # about what the largest cards run at once. More parts than that gain nothing


@triton.jit
def _part_length(length, parts, KEYS: tl.constexpr, MIN_TILES: tl.constexpr):
    return tl.maximum(tl.cdiv(length, parts * KEYS), MIN_TILES) * KEYS


@triton.jit
def _scores(
    queries, is_query, keys, is_key, like,
    DIM: tl.constexpr, COLUMNS: tl.constexpr, NARROW: tl.constexpr,
):  # fmt: skip
    """Returns scaled scores. `queries` and `keys` are columns of pointers to heads."""
    scores = tl.zeros([queries.shape[0], keys.shape[0]], tl.float32)
    for start in range(0, DIM, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        q, k = load(queries + column, is_query), load(keys + column, is_key)
        scores = dot(q, tl.trans(k), scores, like, NARROW)
    return scores * DIM**-0.5


@triton.jit(do_not_specialize=["table_stride", "parts"])
def _attend_part(
    keys, values, queries, positions, table, means, masses, table_stride, parts,
    BLOCK: tl.constexpr, GROUP: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, MIN_TILES: tl.constexpr,
    COLUMNS: tl.constexpr, NARROW: tl.constexpr,
):  # fmt: skip
    """Reads a part of a KV head's past once, for all the heads that share it.

    For each it leaves the weighted mean of the values, and the logarithm of the weights' sum.
    """
    row, kv_head, part = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)
    length = tl.load(positions + row).to(tl.int32) + 1
    span = _part_length(length, parts, KEYS, MIN_TILES)
    if part * span >= length:
        return
    member, column = tl.arange(0, QUERIES)[:, None], tl.arange(0, DIM)[None, :]
    head, is_query = (row * KV_HEADS + kv_head) * GROUP + member, member < GROUP

    peak = tl.full([QUERIES], -float("inf"), tl.float32)
    total, mixed = tl.zeros([QUERIES], tl.float32), tl.zeros([QUERIES, DIM], tl.float32)
    for start in range(part * span, tl.minimum((part + 1) * span, length), KEYS):
        position = start + tl.arange(0, KEYS)
        seen = position < length  # slots beyond may hold NaN, and are never loaded
        block = tl.load(table + row * table_stride + position // BLOCK, mask=seen, other=0)
        slot = block.to(tl.int64) * BLOCK + position % BLOCK
        at, is_key = (slot[:, None] * KV_HEADS + kv_head) * DIM, seen[:, None]
        own = queries + head * DIM
        scores = _scores(own, is_query, keys + at, is_key, keys, DIM, COLUMNS, NARROW)
        scores = tl.where(seen[None, :], scores, -float("inf"))

        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        v = load(values + at + column, is_key)
        mixed = dot(rounded(weights, values), v, mixed * decay[:, None], values, NARROW)
        peak, total = higher, total * decay + tl.sum(weights, 1)
    tl.store(means + (head * parts + part) * DIM + column, mixed / total[:, None], mask=is_query)
    tl.store(masses + head * parts + part, (peak + tl.log(total))[:, None], mask=is_query)


@triton.jit(do_not_specialize=["parts"])
def _merge_parts(
    means, masses, positions, out, parts,
    HEADS: tl.constexpr, DIM: tl.constexpr, KEYS: tl.constexpr, MIN_TILES: tl.constexpr,
    MAX_PARTS: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(0).to(tl.int64)
    part, column = tl.arange(0, MAX_PARTS), tl.arange(0, DIM)
    length = tl.load(positions + head // HEADS).to(tl.int32) + 1
    is_made = part * _part_length(length, parts, KEYS, MIN_TILES) < length  # the rest is garbage
    mass = tl.load(masses + head * parts + part, mask=is_made, other=-float("inf"))
    mean = load(means + (head * parts + part[:, None]) * DIM + column[None, :], is_made[:, None])
    weights = tl.exp(mass - tl.max(mass, 0))
    tl.store(out + head * DIM + column, tl.sum(mean * weights[:, None], 0) / tl.sum(weights, 0))


def attend_paged(
    cache: Tensor, q: Tensor, positions: Tensor, blocks: Tensor, block_size: int
) -> Tensor:
    rows, heads, dim = q.shape
    kv_heads = cache.shape[2]
    narrow = has_narrow_dots(q)
    longest = triton.cdiv(blocks.shape[1] * block_size, MIN_TILES * KEYS)
    parts = min(triton.cdiv(PROGRAMS, rows * kv_heads), longest, MAX_PARTS)
    means = q.new_empty(rows, heads, parts, dim, dtype=torch.float32)
    masses = means.new_empty(rows, heads, parts)
    out = q.new_empty(q.shape)

    cuts = {"DIM": dim, "KEYS": KEYS, "MIN_TILES": MIN_TILES}
    sizes = {"BLOCK": block_size, "GROUP": heads // kv_heads, "KV_HEADS": kv_heads}
    tile = {"QUERIES": tile_for(heads // kv_heads), "COLUMNS": columns_for(dim, narrow)}
    args = *cache.unbind(), q.contiguous(), positions, blocks, means, masses, blocks.stride(0)
    grid = rows, kv_heads, parts
    tuning = {"NARROW": narrow, "num_stages": 3 if narrow else 1}
    launch(_attend_part, grid, *args, parts, **sizes, **cuts, **tile, **tuning)
    merged = means, masses, positions, out, parts
    launch(_merge_parts, (rows * heads,), *merged, **cuts, HEADS=heads, MAX_PARTS=MAX_PARTS)
    return out
