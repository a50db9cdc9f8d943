"""How int8 and int4 round weights, and the two steps that let trained ones survive it.

Trained transformers have a few channels that are hundreds of times larger than the rest, and one
scale for a row of inputs would erase the others. Such a channel tends to have small weights, so
each channel first moves some of its size from one side to the other. Then inputs and weights are
both turned by the same orthogonal matrix, which spreads what is left thinly. Neither step changes
the product. int4 then stores those same levels more coarsely, in groups.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

Normalise = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

WIDEST_BLOCK = 256
MIN_PEAK = 1e-30  # so that a row of zeros stays one
MIN_COLUMN = 1e-4  # of the mean norm, so that a channel without weights is not divided by zero
SLAB = 128  # outputs that are widened at a time, so that no whole weight is ever in float32
MIDDLE = 128  # our own products store levels without a sign, around this
GROUP = 64  # of one output's levels, which in int4 share a step and a low
TOP_NIBBLE = 15
# The steps that a group's range is divided into. One more than there are clips its two extremes a
# little, which costs less than the finer step gains for all the others.
STEPS_IN_RANGE = 16


class Quantised(NamedTuple):
    levels: Tensor
    scales: Tensor  # for each output
    factors: Tensor  # for each input, before the rotation


class Int4(NamedTuple):
    """Unsigned levels as `low + step * nibble`, which always fits a byte."""

    nibbles: Tensor  # [outputs, inputs]
    steps: Tensor  # [outputs, groups]
    lows: Tensor


def block_for(width: int) -> int:
    """Returns how many channels the rotation mixes with each other."""
    return math.gcd(width, WIDEST_BLOCK)


def normalise(x: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row times `factors`, rotated and scaled to [-1, 1], and its peak before that."""
    block = block_for(x.shape[-1])
    rotated = ((x * factors).reshape(-1, block) @ _hadamard(block)).view(x.shape)
    peaks = rotated.abs().amax(-1, keepdim=True).clamp_(min=MIN_PEAK)
    return rotated.div_(peaks), peaks


def quantise(weight: Tensor, top: int, normalise: Normalise) -> Quantised:
    """Returns the balanced and rotated weight, as levels from `-top` to `top`."""
    signs = _signs(weight.shape[1])
    balance = _balance(weight)
    levels = torch.empty_like(weight, dtype=torch.int8)
    scales = torch.empty(len(weight))
    for start in range(0, len(weight), SLAB):
        slab = slice(start, start + SLAB)
        rows, peaks = normalise(weight[slab], signs / balance)
        levels[slab] = rows.mul_(top).round_()
        scales[slab] = peaks.view(-1) / top
    return Quantised(levels, scales, signs * balance)


def to_int4(levels: Tensor) -> Int4:
    """Rounds unsigned levels to four bits, with 16 more for each group: 4.25 bits a weight."""
    slabs = [_slab_to_int4(slab) for slab in levels.split(SLAB)]
    return Int4(*map(torch.cat, zip(*slabs, strict=True)))


def _slab_to_int4(levels: Tensor) -> Int4:
    groups = levels.float().unflatten(1, (-1, GROUP))
    lowest = groups.amin(2, keepdim=True)
    highest = groups.amax(2, keepdim=True)
    steps = ((highest - lowest) / STEPS_IN_RANGE).round_().clamp_(min=1)
    lows = ((lowest + highest - TOP_NIBBLE * steps) / 2).round_().clamp_(min=0)
    lows = torch.minimum(lows, 255 - TOP_NIBBLE * steps)
    nibbles = groups.sub_(lows).div_(steps).round_().clamp_(0, TOP_NIBBLE)
    return Int4(*(part.flatten(1).to(torch.uint8) for part in (nibbles, steps, lows)))


def _balance(weight: Tensor) -> Tensor:
    """Returns the root of each column's norm, which minimises the error for inputs of one size."""
    squares = torch.zeros(weight.shape[1])
    for slab in weight.split(SLAB):
        squares += slab.float().square().sum(0)
    norms = squares.sqrt()
    return (norms / (norms.mean() + MIN_PEAK)).clamp(min=MIN_COLUMN).sqrt()


def _signs(width: int) -> Tensor:
    """Returns fixed random signs, without which the rotation turns a row's mean into an outlier."""
    flips = torch.randint(2, (width,), generator=torch.Generator().manual_seed(0), device="cpu")
    return (1 - 2 * flips) / math.sqrt(block_for(width))


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1, device="cpu")
    return torch.kron(torch.tensor([[1.0, 1], [1, -1]], device="cpu"), _hadamard(size // 2))
