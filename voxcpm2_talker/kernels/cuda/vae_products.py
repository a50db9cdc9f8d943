"""The VAE's matrix products, with their windows, bias and residual in the same launch.

cuBLAS takes TF32 only from a flag that is shared by the whole process. Here it is an argument.
"""

import triton
import triton.language as tl
from torch import Tensor

from voxcpm2_talker.kernels.cuda.common import launch, load, row_stride, vector_for

TILE, DEPTH = 64, 32


@triton.jit
def _factors(pointers, inside, PRECISION: tl.constexpr):
    """Loads factors, rounded to nearest for TF32.

    Tensor cores would truncate them. That bias adds up over the layers, and costs 15 dB.
    """
    x = load(pointers, inside)
    if PRECISION == "tf32":
        # Half of the last place is added as a float, since a NaN's bits would overflow.
        leading = (x.to(tl.int32, bitcast=True) & -(1 << 23)).to(tl.float32, bitcast=True)
        raised = (x + leading * 2.0**-11).to(tl.int32, bitcast=True)
        x = (raised & -(1 << 13)).to(tl.float32, bitcast=True)
    return x


@triton.jit
def _accumulated(total, signal, weights, inputs, DEPTH: tl.constexpr, PRECISION: tl.constexpr):
    """Adds a product to `total`. `signal` and `weights` are columns of pointers to rows."""
    for start in range(0, inputs, DEPTH):
        column = start + tl.arange(0, DEPTH)[None, :]
        left = _factors(signal + column, column < inputs, PRECISION)
        right = _factors(weights + column, column < inputs, PRECISION)
        total = tl.dot(left, tl.trans(right), total, input_precision=PRECISION)
    return total


@triton.jit(do_not_specialize=["past", "count", "frames", "inputs", "outputs", "past_stride"])
def _product(
    x, past, weight, bias, residual, out, count, frames, inputs, outputs, past_stride,
    TILE: tl.constexpr, DEPTH: tl.constexpr, VECTOR: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Multiplies `count` frames, `frames` to a row, by the weight. Other sizes count vectors."""
    inputs, outputs, across = inputs * VECTOR, outputs * VECTOR, tl.cdiv(outputs * VECTOR, TILE)
    # Neighbouring programs share their frames, which then come from memory once.
    frame = tl.program_id(0) // across * TILE + tl.arange(0, TILE)[:, None]
    output = tl.program_id(0) % across * TILE + tl.arange(0, TILE)
    read = tl.minimum(frame, count - 1).to(tl.int64)  # beyond an edge, the last is done again
    signal, line = x + read * inputs, tl.minimum(output, outputs - 1)[:, None]

    total = tl.zeros([TILE, TILE], tl.float32)
    if past is None:
        weights = weight + line * inputs
    else:
        oldest = past + read // frames * past_stride * VECTOR
        earlier = tl.where(read % frames == 0, oldest, signal - inputs)
        earlier = tl.multiple_of(earlier, [4 * VECTOR, 4 * VECTOR])
        total = _accumulated(total, earlier, weight + line * 2 * inputs, inputs, DEPTH, PRECISION)
        weights = weight + (line * 2 + 1) * inputs
    total = _accumulated(total, signal, weights, inputs, DEPTH, PRECISION)

    at, is_output = frame.to(tl.int64) * outputs + output[None, :], output[None, :] < outputs
    total += load(bias + output[None, :], is_output)
    if residual is not None:
        total += load(residual + at, (frame < count) & is_output)
    tl.store(out + at, total, mask=(frame < count) & is_output)


def _multiply(
    x: Tensor, past: Tensor | None, weight: Tensor, bias: Tensor, residual: Tensor | None,
    precision: str,
) -> Tensor:  # fmt: skip
    rows, frames, inputs = x.shape
    outputs = len(bias)
    x = x.contiguous()
    out = x.new_empty(rows, frames, outputs)
    earlier = x if past is None else past
    vector = vector_for(x, out, earlier)
    sizes = (n // vector for n in (inputs, outputs, row_stride(earlier)))
    args = x, past, weight, bias, residual, out, rows * frames, frames, *sizes
    grid = (triton.cdiv(rows * frames, TILE) * triton.cdiv(outputs, TILE),)
    launch(_product, grid, *args, TILE=TILE, DEPTH=DEPTH, VECTOR=vector, PRECISION=precision)
    return out


def mix(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor, precision: str) -> Tensor:
    return _multiply(x, None, weight, bias, residual.contiguous(), precision)


def upsample(x: Tensor, past: Tensor, weight: Tensor, bias: Tensor, precision: str) -> Tensor:
    return _multiply(x, past, weight, bias, None, precision)
