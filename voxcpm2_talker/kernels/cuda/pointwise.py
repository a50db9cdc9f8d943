"""The residual add with its norm, the gated activation, and the solver's update."""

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
    summed = x.new_empty(x.shape)
    normed = x.new_empty(x.shape)
    width = x.shape[-1]
    tensors = x.contiguous(), update.contiguous(), weight, summed, normed
    tile = triton.next_power_of_2(width)
    launch(_add_norm, (x.numel() // width,), *tensors, scale, eps, WIDTH=width, TILE=tile)
    return summed, normed


@triton.jit
def _gate(gate_up, out, WIDTH: tl.constexpr, TILE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inside = column < WIDTH
    gate_input = load(gate_up + row * 2 * WIDTH + column, inside)
    up = load(gate_up + (row * 2 + 1) * WIDTH + column, inside)
    tl.store(
        out + row * WIDTH + column, rounded(gate_input * tl.sigmoid(gate_input), out) * up, inside
    )


def gate(gate_up: Tensor) -> Tensor:
    width = gate_up.shape[-1] // 2
    out = gate_up.new_empty(*gate_up.shape[:-1], width)
    grid = out.numel() // width, triton.cdiv(width, GATE_TILE)
    launch(_gate, grid, gate_up.contiguous(), out, WIDTH=width, TILE=GATE_TILE)
    return out


@triton.jit
def _three(table, row):
    return tl.load(table + 3 * row), tl.load(table + 3 * row + 1), tl.load(table + 3 * row + 2)


@triton.jit
def _solver_step(
    history, x, velocities, settings, steps, out,
    BRANCHES: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    row, column = tl.program_id(0), tl.arange(0, TILE)
    inside = column < WIDTH
    cfg_value, cfg_interval, is_ab2 = _three(settings, row)
    size, extrapolation, number = _three(steps, row)
    own = load(velocities + row * BRANCHES * WIDTH + column, inside)
    unconditional = load(velocities + ((row + 1) * BRANCHES - 1) * WIDTH + column, inside)
    overlap = rounded(tl.sum(rounded(own * unconditional, x), 0), x)
    energy = rounded(rounded(tl.sum(rounded(unconditional * unconditional, x), 0), x) + 1e-8, x)
    base = rounded(unconditional * rounded(overlap / energy, x), x)
    fresh = rounded(base + rounded(cfg_value * rounded(own - base, x), x), x)

    last_velocity = history + row * 2 * WIDTH + column
    last_guidance = last_velocity + WIDTH
    is_due = number.to(tl.int32) % cfg_interval.to(tl.int32) == 0
    fresh, reused = tl.where(cfg_value == 1, own, fresh), load(last_guidance, inside)
    guidance = tl.where(is_due, rounded(fresh - own, x), reused)
    velocity = tl.where(is_due, fresh, rounded(own + guidance, x))
    jump = tl.where(cfg_interval > 1, guidance - reused, 0.0)
    ahead = rounded(velocity + extrapolation * (velocity - load(last_velocity, inside) - jump), x)
    direction = tl.where(is_ab2 * extrapolation != 0, ahead, velocity)
    tl.store(last_velocity, velocity, mask=inside)
    tl.store(last_guidance, guidance, mask=inside)
    here = load(x + row * WIDTH + column, inside)
    moved = tl.where(size != 0, here - rounded(size * direction, x), here)
    tl.store(out + row * WIDTH + column, moved, mask=inside)


def solver_step(
    history: Tensor, x: Tensor, velocities: Tensor, settings: Tensor, steps: Tensor
) -> Tensor:
    out = x.new_empty(x.shape)
    width = x.numel() // len(x)
    inputs = (each.contiguous() for each in (x, velocities, settings, steps))
    sizes = {"BRANCHES": velocities.shape[1], "WIDTH": width, "TILE": triton.next_power_of_2(width)}
    launch(_solver_step, (len(x),), history.view(-1), *inputs, out, **sizes)
    return out
