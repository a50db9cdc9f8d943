"""The residual add with its norm, the gated activation, and the solver's update."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from voxcpm2_talker.kernels.cuda.common import launch, load, rounded

GATE_TILE = 1024


@triton.jit
def _add_norm(
    x, update, weight, summed, normed, scale, eps, WIDTH: tl.constexpr, TILE: tl.constexpr
):
    column = tl.arange(0, TILE)
    inside = column < WIDTH
    at = tl.program_id(0).to(tl.int64) * WIDTH + column
    total = rounded(load(x + at, inside) + rounded(load(update + at, inside) * scale, x), x)
    tl.store(summed + at, total, mask=inside)
    unit = rounded(total * tl.rsqrt(tl.sum(total * total, 0) / WIDTH + eps), x)
    tl.store(normed + at, unit * load(weight + column, inside), mask=inside)


def add_norm(
    x: Tensor, update: Tensor, scale: float, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    summed, normed, width = x.new_empty(x.shape), x.new_empty(x.shape), x.shape[-1]
    tensors = x.contiguous(), update.contiguous(), weight, summed, normed
    tile = triton.next_power_of_2(width)
    launch(_add_norm, (x.numel() // width,), *tensors, scale, eps, WIDTH=width, TILE=tile)
    return summed, normed


@triton.jit
def _gate(gate_up, out, WIDTH: tl.constexpr, TILE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inside = column < WIDTH
    opening = load(gate_up + row * 2 * WIDTH + column, inside)
    up = load(gate_up + (row * 2 + 1) * WIDTH + column, inside)
    tl.store(out + row * WIDTH + column, rounded(opening * tl.sigmoid(opening), out) * up, inside)


def gate(gate_up: Tensor) -> Tensor:
    width = gate_up.shape[-1] // 2
    out = gate_up.new_empty(*gate_up.shape[:-1], width)
    grid = out.numel() // width, triton.cdiv(width, GATE_TILE)
    launch(_gate, grid, gate_up.contiguous(), out, WIDTH=width, TILE=GATE_TILE)
    return out


@triton.jit
def _euler(x, velocities, cfg_value, sizes, out, WIDTH: tl.constexpr, TILE: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, TILE)
    inside = column < WIDTH
    guided = load(velocities + row * 2 * WIDTH + column, inside)
    unguided = load(velocities + (row * 2 + 1) * WIDTH + column, inside)
    overlap = rounded(tl.sum(rounded(guided * unguided, x), 0), x)
    energy = rounded(rounded(tl.sum(rounded(unguided * unguided, x), 0), x) + 1e-8, x)
    base = rounded(unguided * rounded(overlap / energy, x), x)
    velocity = rounded(base + rounded(tl.load(cfg_value + row) * rounded(guided - base, x), x), x)
    size, here = tl.load(sizes + row).to(tl.float32), load(x + row * WIDTH + column, inside)
    moved = tl.where(size != 0, here - rounded(size * velocity, x), here)
    tl.store(out + row * WIDTH + column, moved, mask=inside)


def euler(x: Tensor, velocities: Tensor, cfg_value: Tensor, size: Tensor) -> Tensor:
    out, width = torch.empty_like(x := x.contiguous()), x.numel() // len(x)
    tensors = x, velocities.contiguous(), cfg_value.contiguous(), size.contiguous(), out
    launch(_euler, (len(x),), *tensors, WIDTH=width, TILE=triton.next_power_of_2(width))
    return out
