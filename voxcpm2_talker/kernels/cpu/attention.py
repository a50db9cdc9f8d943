"""Attention with RoPE: over the few tokens of a patch, and over a request's part of the KV cache.

A task is one KV head of one row. Its keys and values are widened once, for all heads that share it.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from voxcpm2_talker.kernels.cpu.activations import exp
from voxcpm2_talker.kernels.cpu.jit import Array, array, inline, kernel, routine
from voxcpm2_talker.kernels.cpu.team import parallel, thread_id, thread_range, threads_for
from voxcpm2_talker.kernels.cpu.vectors import (
    LANES,
    at_least,
    copy,
    full,
    largest,
    load,
    store,
    total,
)

PUBLISHED_DIM = 128  # known to the compiler, it unrolls the loops over a head


class Task(NamedTuple):
    """One task's float32 working memory. A kernel is given one for each thread."""

    queries: Array  # [queries, dim]
    keys: Array  # [length, dim]
    values: Array
    weights: Array  # [queries, length in whole vectors]


def tasks(threads: int, queries: int, length: int, dim: int) -> Task:
    padded = -(-length // LANES) * LANES
    shapes = (queries, dim), (length, dim), (length, dim), (queries, padded)
    return Task(*(np.empty((threads, *shape), np.float32) for shape in shapes))


def rotation(cos: Tensor | None, sin: Tensor | None, length: int, dim: int) -> tuple[Array, Array]:
    if cos is None or sin is None:
        return np.ones((length, dim), np.float32), np.zeros((length, dim), np.float32)
    return array(cos, length, dim), array(sin, length, dim)


def attend_short(
    qkv: Tensor, cos: Tensor | None, sin: Tensor | None, kv_heads: int, first: int, count: int
) -> Tensor:
    rows, length, all_heads, dim = qkv.shape
    heads = all_heads - 2 * kv_heads
    threads = threads_for(qkv.numel())
    out = qkv.new_empty(rows, count, heads, dim)
    workspace = tasks(threads, count * heads // kv_heads, length, dim)
    _short(threads, (array(qkv), *rotation(cos, sin, length, dim), first, array(out), workspace))
    return out


@kernel
def _short(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, short_tasks, args)


@routine
def short_tasks(
    qkv: Array, cos: Array, sin: Array, first: int, out: Array, workspace: Task
) -> None:
    rows, count, heads, _ = out.shape
    length, kv_heads = qkv.shape[1], (qkv.shape[2] - heads) // 2
    group, task = heads // kv_heads, _own(workspace, count * heads // kv_heads, length)
    for index in thread_range(rows * kv_heads):
        row, kv_head = divmod(index, kv_heads)
        for t in range(length):
            _rotate(qkv[row, t, heads + kv_head], cos[t], sin[t], task.keys[t])
            copy(qkv[row, t, heads + kv_heads + kv_head], task.values[t])
        for t in range(count):
            for head in range(group):
                query = qkv[row, first + t, kv_head * group + head]
                _rotate(query, cos[first + t], sin[first + t], task.queries[t * group + head])
        _attend(task)
        for t in range(count):
            for head in range(group):
                copy(task.queries[t * group + head], out[row, t, kv_head * group + head])


def store_keys(
    cache: Tensor, slots: Tensor, qkv: Tensor, cos: Tensor | None, sin: Tensor | None
) -> Tensor:
    rows, all_heads, dim = qkv.shape
    where = array(slots, rows)
    require_within(where, cache.shape[1])
    q = qkv.new_empty(rows, all_heads - 2 * cache.shape[2], dim)
    args = array(cache.view(2, -1, *cache.shape[2:])), where, array(qkv)
    _store(threads_for(qkv.numel()), (*args, *rotation(cos, sin, rows, dim), array(q)))
    return q


def require_within(indices: Array, size: int) -> None:
    """Raises for an index out of range. Kernels check no bounds, and would crash the process."""
    if indices.min() < 0 or indices.max() >= size:
        raise IndexError(f"an index is outside the {size} that the KV cache has")


@kernel
def _store(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, store_rows, args)


@routine
def store_rows(cache: Array, slots: Array, qkv: Array, cos: Array, sin: Array, q: Array) -> None:
    heads, kv_heads = q.shape[1], cache.shape[2]
    for row in thread_range(len(q)):
        for head in range(heads):
            _rotate(qkv[row, head], cos[row], sin[row], q[row, head])
        for head in range(kv_heads):
            _rotate(qkv[row, heads + head], cos[row], sin[row], cache[0, slots[row], head])
            copy(qkv[row, heads + kv_heads + head], cache[1, slots[row], head])


def attend_paged(
    cache: Tensor, q: Tensor, positions: Tensor, blocks: Tensor, block_size: int
) -> Tensor:
    rows, heads, dim = q.shape
    out = q.new_empty(q.shape)
    newest, table = array(positions, rows), array(blocks.int(), rows, -1)
    require_within(newest, table.shape[1] * block_size)
    require_within(table, cache.shape[1] // block_size)
    longest = int(newest.max()) + 1
    threads = threads_for(rows * longest * dim)
    workspace = tasks(threads, heads // cache.shape[2], longest, dim)
    _paged(threads, (array(cache), array(q), newest, table, block_size, array(out), workspace))
    return out


@kernel
def _paged(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, paged_tasks, args)


@routine
def paged_tasks(
    cache: Array, q: Array, positions: Array, blocks: Array, size: int, out: Array, workspace: Task
) -> None:
    rows, kv_heads = len(q), cache.shape[2]
    group = q.shape[1] // kv_heads
    for index in thread_range(kv_heads * rows):
        kv_head, row = divmod(index, rows)  # so that two threads share a long row
        task = _own(workspace, group, positions[row] + 1)
        for t in range(len(task.keys)):
            slot = blocks[row, t // size] * size + t % size
            copy(cache[0, slot, kv_head], task.keys[t])
            copy(cache[1, slot, kv_head], task.values[t])
        for head in range(group):
            copy(q[row, kv_head * group + head], task.queries[head])
        _attend(task)
        for head in range(group):
            copy(task.queries[head], out[row, kv_head * group + head])


@inline
def _own(workspace: Task, queries: int, length: int) -> Task:
    me = thread_id()
    keys, values = workspace.keys[me][:length], workspace.values[me][:length]
    return Task(workspace.queries[me][:queries], keys, values, workspace.weights[me])


@inline
def _rotate(x: Array, cos: Array, sin: Array, out: Array) -> None:
    half = len(x) // 2
    for i in range(0, half, LANES):
        low, high = load(x, i), load(x, half + i)
        store(out, i, low * load(cos, i) + high * load(sin, i))
        store(out, half + i, high * load(cos, half + i) + low * load(sin, half + i))


@routine
def _attend(task: Task) -> None:
    """Replaces each query by its attention output."""
    if task.keys.shape[1] == PUBLISHED_DIM:
        _attend_in(task, PUBLISHED_DIM)
    else:
        _attend_in(task, task.keys.shape[1])


@inline
def _attend_in(task: Task, dim: int) -> None:
    for query in range(len(task.queries)):
        _score(task.queries[query], task.keys, task.weights[query], dim)
    for query in range(len(task.queries)):
        _softmax(task.weights[query], len(task.keys))
    for query in range(len(task.queries)):
        _mix(task.weights[query], task.values, task.queries[query], dim)


@inline
def _score(query: Array, keys: Array, scores: Array, dim: int) -> None:
    store(scores, (len(keys) - 1) // LANES * LANES, full(-np.inf))  # the lanes past the last key
    for key in range(len(keys)):
        products = full(0)
        for i in range(0, dim, LANES):
            products += load(query, i) * load(keys[key], i)
        scores[key] = total(products) * np.float32(1 / np.sqrt(dim))


@inline
def _softmax(scores: Array, length: int) -> None:
    tops, sums = full(-np.inf), full(0)
    for i in range(0, length, LANES):
        tops = at_least(load(scores, i), tops)
    top = largest(tops)
    for i in range(0, length, LANES):
        powers = exp(load(scores, i) - top)
        store(scores, i, powers)
        sums += powers
    share = np.float32(1) / total(sums)
    for i in range(0, length, LANES):
        store(scores, i, load(scores, i) * share)


@inline
def _mix(weights: Array, values: Array, out: Array, dim: int) -> None:
    for i in range(0, dim, 2 * LANES):
        low, high = full(0), full(0)
        for key in range(len(values)):
            low += load(values[key], i) * weights[key]
            high += load(values[key], i + LANES) * weights[key]
        store(out, i, low)
        store(out, i + LANES, high)
