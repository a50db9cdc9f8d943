"""Norm and activation kernels, which round where torch does."""

import numpy as np
from torch import Tensor

from voxcpm2_talker.kernels.cpu.activations import gated
from voxcpm2_talker.kernels.cpu.jit import Array, array, inline, kernel, routine
from voxcpm2_talker.kernels.cpu.team import parallel, thread_range, threads_for
from voxcpm2_talker.kernels.cpu.vectors import LANES, Vector, full, load, rounded, store, total


def add_norm(
    x: Tensor, update: Tensor, scale: float, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    summed, normed = x.new_empty(x.shape), x.new_empty(x.shape)
    rows = (array(each, -1, len(weight)) for each in (x, update, summed, normed))
    _add_norm(threads_for(x.numel()), (*rows, array(weight), float(scale), float(eps)))
    return summed, normed


@kernel
def _add_norm(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, _add_norm_rows, args)


@routine
def _add_norm_rows(
    x: Array, update: Array, summed: Array, normed: Array, weight: Array, scale: float, eps: float
) -> None:
    for row in thread_range(len(x)):
        for i in range(0, len(weight), LANES):
            store(summed[row], i, added(load(x[row], i), load(update[row], i), scale, x))
        norm_row(summed[row], weight, eps, normed[row])


@inline
def added(x: Vector, update: Vector, scale: float, like: Array) -> Vector:
    return x + rounded(update * scale, like)


@inline
def norm_row(x: Array, weight: Array, eps: float, out: Array) -> None:
    squares = full(0)
    for i in range(0, len(x), LANES):
        squares += load(x, i) * load(x, i)
    factor = 1 / np.sqrt(total(squares) / len(x) + eps)
    for i in range(0, len(x), LANES):
        store(out, i, rounded(load(x, i) * factor, x) * load(weight, i))


def gate(gate_up: Tensor) -> Tensor:
    width = gate_up.shape[-1] // 2
    out = gate_up.new_empty(*gate_up.shape[:-1], width)
    _gate(threads_for(out.numel()), (array(gate_up, -1, 2, width), array(out, -1, width)))
    return out


@kernel
def _gate(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, _gate_rows, args)


@routine
def _gate_rows(gate_up: Array, out: Array) -> None:
    for row in thread_range(len(out)):
        for i in range(0, out.shape[1], LANES):
            store(out[row], i, gated(load(gate_up[row, 0], i), load(gate_up[row, 1], i), out))
