"""Attention over the few tokens of a patch, with RoPE."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy import float32
from torch import Tensor

from voxcpm2_talker.kernels.cpu.scalars import Array, array, exp, inline, loop, narrow, wide


def attend_short(
    qkv: Tensor, cos: Tensor | None, sin: Tensor | None, kv_heads: int, first: int, count: int
) -> Tensor:
    rows, length, all_heads, dim = qkv.shape
    if cos is None or sin is None:
        turn = np.ones((length, dim), float32), np.zeros((length, dim), float32)
    else:
        turn = array(cos, length, dim), array(sin, length, dim)
    heads = all_heads - 2 * kv_heads
    out = qkv.new_empty(rows, count, heads, dim)
    _loop_for(length, heads, kv_heads, dim)(array(qkv), *turn, first, array(out))
    return out


@cache
def _loop_for(length: int, heads: int, kv_heads: int, dim: int) -> Callable[..., None]:
    """With the sizes as constants, the short inner loops are unrolled."""

    def attend(qkv: Array, cos: Array, sin: Array, first: int, out: Array) -> None:
        tokens = np.empty((length, heads + 2 * kv_heads, dim), float32)
        weights = np.empty((length, out.shape[1] * heads), float32)
        for row in range(len(qkv)):
            _widen(qkv[row], cos, sin, tokens, heads + kv_heads, dim)
            _score(tokens, first, weights, length, heads, kv_heads, dim)
            _softmax(weights)
            _mix(tokens, weights, out[row], length, heads, kv_heads, dim)

    return loop(attend)


@inline
def _widen(qkv: Array, cos: Array, sin: Array, tokens: Array, rotated: int, dim: int) -> None:
    half = dim // 2
    for t in range(len(qkv)):
        for head in range(rotated):
            for i in range(half):
                low, high = wide(qkv[t, head, i]), wide(qkv[t, head, half + i])
                tokens[t, head, i] = low * cos[t, i] + high * sin[t, i]
                tokens[t, head, half + i] = high * cos[t, half + i] + low * sin[t, half + i]
        for head in range(rotated, qkv.shape[1]):
            for i in range(dim):
                tokens[t, head, i] = wide(qkv[t, head, i])


@inline
def _score(
    tokens: Array, first: int, weights: Array, length: int, heads: int, kv_heads: int, dim: int
) -> None:
    for query in range(weights.shape[1]):
        t, head = divmod(query, heads)
        key_head = heads + head // (heads // kv_heads)
        for key in range(length):
            total = float32(0)
            for i in range(dim):
                total += tokens[first + t, head, i] * tokens[key, key_head, i]
            weights[key, query] = total * float32(dim**-0.5)


@inline
def _softmax(weights: Array) -> None:
    """Down the columns, so that the queries run side by side."""
    length, queries = weights.shape
    top, total = weights[0].copy(), np.zeros(queries, float32)
    for key in range(length):
        for i in range(queries):
            top[i] = max(top[i], weights[key, i])
    for key in range(length):
        for i in range(queries):
            weights[key, i] = exp(weights[key, i] - top[i])
            total[i] += weights[key, i]
    for key in range(length):
        for i in range(queries):
            weights[key, i] /= total[i]


@inline
def _mix(
    tokens: Array, weights: Array, out: Array, length: int, heads: int, kv_heads: int, dim: int
) -> None:
    for query in range(weights.shape[1]):
        t, head = divmod(query, heads)
        value_head = heads + kv_heads + head // (heads // kv_heads)
        for i in range(dim):
            total = float32(0)
            for key in range(length):
                total += weights[key, query] * tokens[key, value_head, i]
            out[t, head, i] = narrow(total, out)
