"""Rotates and rounds a row for int8, as `model/packing/rounding.py` defines it."""

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from voxcpm2_talker.kernels.cpu.jit import Array, array, inline, kernel, routine
from voxcpm2_talker.kernels.cpu.team import parallel, thread_range, threads_for
from voxcpm2_talker.kernels.cpu.vectors import (
    LANES,
    WORD,
    call,
    full,
    largest,
    load,
    nearest,
    neighbours,
    peak,
    pointer,
    store,
    total,
)
from voxcpm2_talker.model.packing import rounding

IN_REGISTERS = 64  # channels: the narrowest block of the rotation


def normalise(x: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    """Does what `rounding.normalise` does, for widths that are a multiple of `IN_REGISTERS`."""
    width = x.shape[-1]
    out = torch.empty(x.shape)
    peaks = torch.empty(*x.shape[:-1], 1)
    given = array(x, -1, width), array(factors, width), rounding.block_for(width)
    _normalise(threads_for(x.numel()), (*given, array(out, -1, width), array(peaks, -1)))
    return out, peaks


@kernel
def _normalise(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, _normalise_rows, args)


@routine
def _normalise_rows(x: Array, factors: Array, block: int, out: Array, peaks: Array) -> None:
    for row in thread_range(len(x)):
        rotate_row(x[row], factors, block, out[row])
        peaks[row] = _peak_of(out[row])
        for i in range(0, len(factors), LANES):
            store(out[row], i, load(out[row], i) * (1 / peaks[row]))


@inline
def rotate_row(x: Array, factors: Array, block: int, out: Array) -> None:
    """Scales a row by `factors`, and applies a fast Walsh-Hadamard transform to each block."""
    for start in range(0, len(x), IN_REGISTERS):
        for i in range(start, start + IN_REGISTERS, LANES):
            store(out, i, load(x, i) * load(factors, i))
        _mix(out, start)
    step = IN_REGISTERS
    while step < block:
        for start in range(0, len(x), 2 * step):
            for i in range(start, start + step, LANES):
                low, high = load(out, i), load(out, i + step)
                store(out, i, low + high)
                store(out, i + step, low - high)
        step *= 2


@intrinsic
def _mix(_: Any, row: Any, index: Any) -> Any:
    """Transforms the `IN_REGISTERS` values from `row[index]` on, in place."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = pointer(context, builder, signature, args, IN_REGISTERS)
        lanes = range(IN_REGISTERS)
        x = builder.load(address, align=1)
        for step in (1 << n for n in range(IN_REGISTERS.bit_length() - 1)):
            partners = ir.VectorType(WORD, IN_REGISTERS)([lane ^ step for lane in lanes])
            own = x.type([-1.0 if lane & step else 1.0 for lane in lanes])
            other = builder.shuffle_vector(x, x, partners)
            x = call(builder, f"llvm.fmuladd.v{IN_REGISTERS}f32", x.type, x, own, other)
        builder.store(x, address, align=1)

    return types.void(row, types.intp), emit


@inline
def _peak_of(x: Array) -> Any:
    """Returns the largest magnitude. A non-finite value makes it, and all results, non-finite."""
    peaks = full(rounding.MIN_PEAK)
    for i in range(0, len(x), LANES):
        peaks = peak(peaks, load(x, i))
    return largest(peaks)


@inline
def _peak_of_pairs(x: Array) -> Any:
    """Returns the largest magnitude among the values and the sums of their pairs."""
    peaks = full(rounding.MIN_PEAK)
    for i in range(0, len(x), LANES):
        values = load(x, i)
        peaks = peak(peaks, peak(values, values + neighbours(values)))
    return largest(peaks)


@inline
def round_row(x: Array, top: int, in_pairs: bool) -> tuple[float, float]:
    """Rounds `x` to levels from `-top` to `top`, and returns their scale and their sum.

    With `in_pairs`, no pair's sum passes `top + 1` either, so that 255 times it fits 16 bits. That
    costs half a bit, where halving `top` would cost a whole one.
    """
    scale, sums = (_peak_of_pairs(x) if in_pairs else _peak_of(x)) / top, full(0)
    for i in range(0, len(x), LANES):
        levels = nearest(load(x, i) * (1 / scale))
        store(x, i, levels)
        sums += levels
    return scale, total(sums)
