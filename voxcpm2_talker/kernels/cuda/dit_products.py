"""Matrix products of one stream's few tokens, with the norm, gate or residual in the same launch.

At this size a product only streams its weight, and a small launch beside it takes about as long.
So tiles are narrow, to give every multiprocessor a part of the weight, and the sum is never split.
"""

import triton
import triton.language as tl
from torch import Tensor

from voxcpm2_talker.kernels.cuda.common import (
    MIN_TILE,
    columns_for,
    dot,
    has_narrow_dots,
    launch,
    load,
    rounded,
)

Grid = tuple[int, int]

# A tile's tokens and depth, and as many stages of loads as fit in 48 KiB of shared memory.
NORM_TILING = 32, 128, 3
ADD_TILING = 16, 256, 4  # it has few outputs, so it splits the tokens too


@triton.jit
def _tile(ROWS: tl.constexpr, OUTPUTS: tl.constexpr):
    """Returns this program's tokens and outputs.

    Neighbouring programs share their weights, which then come from memory once.
    """
    token = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    return token, tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)


@triton.jit(do_not_specialize=["tokens", "outputs"])
def _norm_product(
    x, gain, weight, bias, out, eps, tokens, outputs,
    INPUTS: tl.constexpr, GATED: tl.constexpr,
    ROWS: tl.constexpr, OUTPUTS: tl.constexpr, DEPTH: tl.constexpr, NARROW: tl.constexpr,
):  # fmt: skip
    """Multiplies the norm of `x` by the weight.

    The norm's divisor is applied to the sums, so that `x` is read once, beside the weight. That
    leaves out one of torch's roundings.
    """
    token, output = _tile(ROWS, OUTPUTS)
    lines = weight + tl.minimum(output, outputs - 1)[:, None] * INPUTS
    total, up = tl.zeros([ROWS, OUTPUTS], tl.float32), tl.zeros([ROWS, OUTPUTS], tl.float32)
    squares = tl.zeros([ROWS, DEPTH], tl.float32)
    for start in range(0, INPUTS, DEPTH):
        column = start + tl.arange(0, DEPTH)[None, :]
        inside = column < INPUTS
        raw = load(x + token * INPUTS + column, inside & (token < tokens))
        squares, left = squares + raw * raw, rounded(raw * load(gain + column, inside), x)
        total = dot(left, tl.trans(load(lines + column, inside)), total, x, NARROW)
        if GATED:
            up = dot(left, tl.trans(load(lines + outputs * INPUTS + column, inside)), up, x, NARROW)

    unit = tl.rsqrt(tl.sum(squares, 1) / INPUTS + eps)[:, None]
    total, is_output = total * unit, output[None, :] < outputs
    if bias is not None:
        total += load(bias + output[None, :], is_output)
    if GATED:
        gate_input = rounded(total, x)
        total = rounded(gate_input * tl.sigmoid(gate_input), x) * rounded(up * unit, x)
    tl.store(out + token * outputs + output[None, :], total, mask=is_output & (token < tokens))


@triton.jit(do_not_specialize=["tokens", "outputs"])
def _add_product(
    x, inputs, weight, out, scale, tokens, outputs,
    INPUTS: tl.constexpr,
    ROWS: tl.constexpr, OUTPUTS: tl.constexpr, DEPTH: tl.constexpr, NARROW: tl.constexpr,
):  # fmt: skip
    token, output = _tile(ROWS, OUTPUTS)
    lines = weight + tl.minimum(output, outputs - 1)[:, None] * INPUTS
    total = tl.zeros([ROWS, OUTPUTS], tl.float32)
    for start in range(0, INPUTS, DEPTH):
        column = start + tl.arange(0, DEPTH)[None, :]
        left = load(inputs + token * INPUTS + column, (column < INPUTS) & (token < tokens))
        total = dot(left, tl.trans(load(lines + column, column < INPUTS)), total, x, NARROW)
    at, wanted = token * outputs + output[None, :], (token < tokens) & (output[None, :] < outputs)
    tl.store(out + at, load(x + at, wanted) + rounded(rounded(total, x) * scale, x), mask=wanted)


def _tiling(out: Tensor, rows: int, depth: int, stages: int) -> tuple[Grid, dict[str, int]]:
    """Returns the grid, and the constants that go with it."""
    outputs = out.shape[-1]
    narrow = has_narrow_dots(out)
    grid = triton.cdiv(out.numel() // outputs, rows), triton.cdiv(outputs, MIN_TILE)
    tile = {"ROWS": rows, "OUTPUTS": MIN_TILE, "DEPTH": columns_for(depth, narrow)}
    return grid, tile | {"NARROW": narrow, "num_stages": stages if narrow else 1}


def _launch_norm_product(
    x: Tensor, gain: Tensor, eps: float, weight: Tensor, bias: Tensor | None, gated: bool
) -> Tensor:
    outputs = len(weight) // (2 if gated else 1)
    inputs = len(gain)
    out = x.new_empty(*x.shape[:-1], outputs)
    args = x.contiguous(), gain, weight, bias, out, eps, x.numel() // inputs, outputs
    grid, constants = _tiling(out, *NORM_TILING)
    launch(_norm_product, grid, *args, INPUTS=inputs, GATED=gated, **constants)
    return out


def norm_product(
    x: Tensor, gain: Tensor, eps: float, weight: Tensor, bias: Tensor | None
) -> Tensor:
    return _launch_norm_product(x, gain, eps, weight, bias, gated=False)


def norm_gate(x: Tensor, gain: Tensor, eps: float, weight: Tensor) -> Tensor:
    return _launch_norm_product(x, gain, eps, weight, None, gated=True)


def add_product(x: Tensor, inputs: Tensor, weight: Tensor, scale: float) -> Tensor:
    out = x.new_empty(x.shape)
    outputs, width = weight.shape
    args = x.contiguous(), inputs.contiguous(), weight, out, scale, x.numel() // outputs, outputs
    grid, constants = _tiling(out, *ADD_TILING)
    launch(_add_product, grid, *args, INPUTS=width, **constants)
    return out
