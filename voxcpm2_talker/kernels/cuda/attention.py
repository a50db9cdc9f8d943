"""RoPE, folded into attention over a short sequence and into the write to the paged cache."""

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

THREADS = {"num_warps": 8, "num_stages": 1}  # loops too short to pipeline


@triton.jit
def _rotated(heads, cos, sin, angles, column, inside, DIM: tl.constexpr):
    """Loads heads with RoPE applied.

    `heads` points to the start of each head, and `angles` to its row of the tables.
    """
    x = load(heads + column, inside)
    if cos is not None:
        partner = load(heads + (column + DIM // 2) % DIM, inside)
        turned = x * load(cos + angles + column, inside)
        x = rounded(turned + partner * load(sin + angles + column, inside), heads)
    return x


@triton.jit
def _factor(tile, like, NARROW: tl.constexpr):
    """Reshapes a [member, token, column] tile to a matrix for `dot`.

    The sum of one term stops the compiler from moving RoPE behind the change of layout, where
    every warp would do all of the keys again, in 255 registers.
    """
    if NARROW:
        tile = tile.to(like.dtype.element_ty)
    return tl.sum(tl.reshape(tile, [1, tile.shape[0] * tile.shape[1], tile.shape[2]]), 0)


@triton.jit(do_not_specialize=["first", "count"])
def _attend_short(
    qkv, cos, sin, out, first, count,
    TOKENS: tl.constexpr, GROUP: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr,
    MEMBERS: tl.constexpr, TILE: tl.constexpr, COLUMNS: tl.constexpr, NARROW: tl.constexpr,
):  # fmt: skip
    """Attends for one KV head, whose keys it rotates once for all heads that share it.

    Tiles are [member, token, column], so a thread holds each angle once for all the members.
    """
    row, kv_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    member, token = tl.arange(0, MEMBERS)[:, None, None], tl.arange(0, TILE)[None, :, None]
    head, is_key = kv_head * GROUP + tl.minimum(member, GROUP - 1), token < TOKENS
    tokens = qkv + (row * TOKENS + token) * (GROUP + 2) * KV_HEADS * DIM
    keys = tokens + (GROUP * KV_HEADS + kv_head) * DIM

    scores = tl.zeros([MEMBERS * TILE, TILE], tl.float32)
    for start in range(0, DIM, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, None, :]
        q = _rotated(tokens + head * DIM, cos, sin, token * DIM, column, is_key, DIM)
        k = _rotated(keys, cos, sin, token * DIM, column, is_key, DIM)
        q, k = _factor(q, qkv, NARROW), _factor(k, qkv, NARROW)
        scores = dot(q, tl.trans(k), scores, qkv, NARROW)
    scores = tl.where(tl.arange(0, TILE)[None, :] < TOKENS, scores * DIM**-0.5, -float("inf"))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    share, weights = 1 / tl.sum(weights, 1)[:, None], rounded(weights, out)

    outputs = out + ((row * count + token - first) * GROUP * KV_HEADS + head) * DIM
    wanted = (member < GROUP) & (token >= first) & (token < first + count)
    for start in range(0, DIM, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, None, :]
        v = tl.reshape(load(keys + KV_HEADS * DIM + column, is_key), [TILE, COLUMNS])
        mixed = dot(weights, v, tl.zeros([MEMBERS * TILE, COLUMNS], tl.float32), qkv, NARROW)
        tl.store(outputs + column, tl.reshape(mixed * share, [MEMBERS, TILE, COLUMNS]), wanted)


def attend_short(
    qkv: Tensor, cos: Tensor | None, sin: Tensor | None, kv_heads: int, first: int, count: int
) -> Tensor:
    rows, tokens, all_heads, dim = qkv.shape
    group = all_heads // kv_heads - 2
    narrow = has_narrow_dots(qkv)
    out = qkv.new_empty(rows, count, group * kv_heads, dim)
    sizes = {"TOKENS": tokens, "GROUP": group, "KV_HEADS": kv_heads, "DIM": dim}
    tile = {"MEMBERS": triton.next_power_of_2(group), "TILE": tile_for(tokens)}
    tuning = {"COLUMNS": columns_for(dim, narrow), "NARROW": narrow}
    args = qkv.contiguous(), cos, sin, out, first, count
    launch(_attend_short, (rows, kv_heads), *args, **sizes, **tile, **tuning, **THREADS)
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
    q = _rotated(heads, cos, sin, angles, column, head < HEADS, DIM)
    tl.store(queries + (row * HEADS + head) * DIM + column, q, mask=head < HEADS)

    is_kv, at = head < KV_HEADS, (tl.load(slots + row) * KV_HEADS + head) * DIM + column
    k = _rotated(heads + HEADS * DIM, cos, sin, angles, column, is_kv, DIM)
    tl.store(keys + at, k, mask=is_kv)
    tl.store(values + at, load(heads + (HEADS + KV_HEADS) * DIM + column, is_kv), mask=is_kv)


def store(
    cache: Tensor, slots: Tensor, qkv: Tensor, cos: Tensor | None, sin: Tensor | None
) -> Tensor:
    rows, all_heads, dim = qkv.shape
    kv_heads = cache.shape[2]
    heads = all_heads - 2 * kv_heads
    queries = qkv.new_empty(rows, heads, dim)
    args = *cache.unbind(), slots, qkv.contiguous(), cos, sin, queries
    launch(_store, (rows,), *args, HEADS=heads, KV_HEADS=kv_heads, DIM=dim, TILE=tile_for(heads))
    return queries
