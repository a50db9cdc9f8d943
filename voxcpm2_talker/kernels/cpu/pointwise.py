"""Norms and activations. They round where torch does."""

import numpy as np
from numpy import float32
from torch import Tensor

from voxcpm2_talker.kernels.cpu.scalars import (
    Array,
    array,
    exp,
    loop,
    narrow,
    rounded,
    sine_squared,
    wide,
)


def add_norm(
    x: Tensor, update: Tensor, scale: float, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    total, normed = x.new_empty(x.shape), x.new_empty(x.shape)
    rows = (array(each, -1, len(weight)) for each in (x, update, total, normed))
    _add_norm(*rows, array(weight), float32(scale), float32(eps))
    return total, normed


@loop
def _add_norm(
    x: Array, update: Array, total: Array, normed: Array, weight: Array, scale: float, eps: float
) -> None:
    for row in range(len(x)):
        squares = float32(0)
        for i in range(len(weight)):
            stored = narrow(wide(x[row, i]) + rounded(wide(update[row, i]) * scale, x), x)
            total[row, i] = stored
            squares += wide(stored) * wide(stored)
        factor = float32(1) / np.sqrt(squares / float32(len(weight)) + eps)
        for i in range(len(weight)):
            normed[row, i] = narrow(rounded(wide(total[row, i]) * factor, x) * wide(weight[i]), x)


def gate(gate_up: Tensor) -> Tensor:
    width = gate_up.shape[-1] // 2
    out = gate_up.new_empty(*gate_up.shape[:-1], width)
    _gate(array(gate_up, -1, 2, width), array(out, -1, width))
    return out


@loop
def _gate(gate_up: Array, out: Array) -> None:
    for row in range(len(out)):
        for i in range(out.shape[1]):
            opening = wide(gate_up[row, 0, i])
            opened = rounded(opening / (float32(1) + exp(-opening)), out)
            out[row, i] = narrow(opened * wide(gate_up[row, 1, i]), out)


def snake(x: Tensor, alpha: Tensor) -> Tensor:
    """In float32, like all of the VAE."""
    out = x.new_empty(x.shape)
    _snake(array(x, -1, len(alpha)), array(alpha), array(out, -1, len(alpha)))
    return out


@loop
def _snake(x: Array, alpha: Array, out: Array) -> None:
    for t in range(len(x)):
        for i in range(len(alpha)):
            out[t, i] = x[t, i] + sine_squared(alpha[i] * x[t, i]) / (alpha[i] + float32(1e-9))
