"""Attention with RoPE folded in: over a short sequence, and over the paged cache."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from voxcpm2_talker.kernels.cuda.common import launch, load, rounded

KEY_TILE = 64


def _tile(count: int) -> int:
    return int(max(16, triton.next_power_of_2(count)))  # the least that `tl.dot` takes


def _precision(x: Tensor) -> str:
    """TF32 holds every bfloat16 exactly, but would round a float32."""
    return "ieee" if x.dtype == torch.float32 else "tf32"


@triton.jit
def _rotated(heads, cos, sin, angles, inside, DIM: tl.constexpr):
    """`heads` points to the start of each head, and `angles` to its row of the tables."""
    column = tl.arange(0, DIM)[None, :]
    x = load(heads + column, inside)
    if cos is not None:
        partner = load(heads + (column + DIM // 2) % DIM, inside)
        turned = x * load(cos + angles + column, inside)
        x = rounded(turned + partner * load(sin + angles + column, inside), heads)
    return x


@triton.jit(do_not_specialize=["first", "count"])
def _attend_short(
    qkv, cos, sin, out, first, count,
    TOKENS: tl.constexpr, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr,
    TILE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    token, column = tl.arange(0, TILE)[:, None], tl.arange(0, DIM)[None, :]
    inside = token < TOKENS
    tokens = qkv + (row * TOKENS + token) * (HEADS + 2 * KV_HEADS) * DIM
    keys = tokens + (HEADS + head // (HEADS // KV_HEADS)) * DIM
    q = _rotated(tokens + head * DIM, cos, sin, token * DIM, inside, DIM)
    k = _rotated(keys, cos, sin, token * DIM, inside, DIM)
    v = load(keys + KV_HEADS * DIM + column, inside)

    scores = tl.dot(q, tl.trans(k), input_precision=PRECISION) * DIM**-0.5
    scores = tl.where(tl.arange(0, TILE)[None, :] < TOKENS, scores, -float("inf"))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    mixed = tl.dot(rounded(weights, out), v, input_precision=PRECISION)
    at = ((row * count + token - first) * HEADS + head) * DIM + column
    wanted = (token >= first) & (token < first + count)
    tl.store(out + at, mixed / tl.sum(weights, 1)[:, None], mask=wanted)


def attend_short(
    qkv: Tensor, cos: Tensor | None, sin: Tensor | None, kv_heads: int, first: int, count: int
) -> Tensor:
    rows, tokens, all_heads, dim = qkv.shape
    heads = all_heads - 2 * kv_heads
    out = qkv.new_empty(rows, count, heads, dim)
    sizes = {"TOKENS": tokens, "HEADS": heads, "KV_HEADS": kv_heads, "DIM": dim}
    args = qkv.contiguous(), cos, sin, out, first, count
    launch(
        _attend_short, (rows, heads), *args, **sizes, TILE=_tile(tokens), PRECISION=_precision(qkv)
    )
    return out


@triton.jit
def _store(
    keys, values, slots, qkv, cos, sin, queries,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    head, column = tl.arange(0, TILE)[:, None], tl.arange(0, DIM)[None, :]
    heads = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * DIM
    angles = row * DIM + head * 0
    q = _rotated(heads, cos, sin, angles, head < HEADS, DIM)
    tl.store(queries + (row * HEADS + head) * DIM + column, q, mask=head < HEADS)

    is_kv, at = head < KV_HEADS, (tl.load(slots + row) * KV_HEADS + head) * DIM + column
    tl.store(keys + at, _rotated(heads + HEADS * DIM, cos, sin, angles, is_kv, DIM), mask=is_kv)
    tl.store(values + at, load(heads + (HEADS + KV_HEADS) * DIM + column, is_kv), mask=is_kv)


def store(
    cache: Tensor, slots: Tensor, qkv: Tensor, cos: Tensor | None, sin: Tensor | None
) -> Tensor:
    (rows, all_heads, dim), kv_heads = qkv.shape, cache.shape[2]
    heads = all_heads - 2 * kv_heads
    queries = qkv.new_empty(rows, heads, dim)
    args = *cache.unbind(), slots, qkv.contiguous(), cos, sin, queries
    launch(_store, (rows,), *args, HEADS=heads, KV_HEADS=kv_heads, DIM=dim, TILE=_tile(heads))
    return queries


@triton.jit(do_not_specialize=["table_stride"])
def _attend_paged(
    keys, values, queries, positions, table, out, table_stride,
    BLOCK: tl.constexpr, GROUP: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr,
    GROUP_TILE: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """One program reads a KV head's past once, for all the heads that share it."""
    row, kv_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    member, column = tl.arange(0, GROUP_TILE)[:, None], tl.arange(0, DIM)[None, :]
    own = ((row * KV_HEADS + kv_head) * GROUP + member) * DIM + column
    q = load(queries + own, member < GROUP)
    length = tl.load(positions + row).to(tl.int32) + 1

    peak = tl.full([GROUP_TILE], -float("inf"), tl.float32)
    total, mixed = tl.zeros([GROUP_TILE], tl.float32), tl.zeros([GROUP_TILE, DIM], tl.float32)
    for start in range(0, length, TILE):
        position = start + tl.arange(0, TILE)
        seen = position < length  # slots beyond may hold NaN, and are never loaded
        block = tl.load(table + row * table_stride + position // BLOCK, mask=seen, other=0)
        slot = block.to(tl.int64) * BLOCK + position % BLOCK
        at = (slot[:, None] * KV_HEADS + kv_head) * DIM + column
        scores = tl.dot(q, tl.trans(load(keys + at, seen[:, None])), input_precision=PRECISION)
        scores = tl.where(seen[None, :], scores * DIM**-0.5, -float("inf"))

        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        v = load(values + at, seen[:, None])
        mixed = mixed * decay[:, None] + tl.dot(rounded(weights, out), v, input_precision=PRECISION)
        peak, total = higher, total * decay + tl.sum(weights, 1)
    tl.store(out + own, mixed / total[:, None], mask=member < GROUP)


def attend_paged(
    cache: Tensor, q: Tensor, positions: Tensor, blocks: Tensor, block_size: int
) -> Tensor:
    out, kv_heads = q.new_empty(q.shape), cache.shape[2]
    group = q.shape[1] // kv_heads
    args = *cache.unbind(), q.contiguous(), positions, blocks, out, blocks.stride(0)
    sizes = {"BLOCK": block_size, "GROUP": group, "KV_HEADS": kv_heads, "DIM": q.shape[2]}
    tuning = {"GROUP_TILE": _tile(group), "TILE": KEY_TILE, "num_stages": 2}
    launch(_attend_paged, (len(q), kv_heads), *args, **sizes, **tuning, PRECISION=_precision(q))
    return out
