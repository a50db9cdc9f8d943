"""Helpers that the Triton kernels share.

The kernels compute in float32, and round wherever the torch version does. A size that differs
between calls is never a compile-time constant, so a request cannot cause a compilation.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

VECTOR_BYTES = 16
MIN_TILE = 16  # of `tl.dot`


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    with torch.cuda.device_of(args[0]):  # Triton launches on the thread's current device
        kernel[grid](*args, **constants)


def tile_for(count: int) -> int:
    return int(max(MIN_TILE, triton.next_power_of_2(count)))


def capability(device: torch.device) -> tuple[int, int]:
    """Returns the GPU's compute capability, or (0, 0) for Triton's interpreter on a CPU."""
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)


def has_narrow_dots(x: Tensor) -> bool:
    """Returns whether tensor cores multiply `x`'s dtype. bfloat16 needs sm_80."""
    return x.dtype != torch.float32 and capability(x.device) >= (8, 0)


def columns_for(dim: int, narrow: bool) -> int:
    """Returns how much of a head one `dot` sums. Without tensor cores a thread holds whole rows."""
    return dim if narrow else min(dim, 2 * MIN_TILE)


def vector_for(*signals: Tensor) -> int:
    """Returns how many values one load may take from [rows, time, channels]: 16 bytes, or one.

    Kernels count in such vectors. That states the alignment, and no size need be specialised.
    """
    vector = VECTOR_BYTES // signals[0].itemsize
    steps = (n for x in signals for n in (x.shape[-1], x.storage_offset(), row_stride(x)))
    return 1 if any(step % vector for step in steps) else vector


def row_stride(x: Tensor) -> int:
    return x.stride(0) if len(x) > 1 else 0


@triton.jit
def row_of(signal, row, stride, VECTOR: tl.constexpr):
    """Returns the address of a row in a slice of a flat state. `stride` counts vectors."""
    return tl.multiple_of(signal + row * stride * VECTOR, 4 * VECTOR)


@triton.jit
def load(pointers, inside):
    return tl.load(pointers, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def dot(left, right, total, like, NARROW: tl.constexpr):
    """Returns `total + left @ right`. Narrowing is exact: the factors are of `like`'s dtype."""
    if NARROW:
        left, right = left.to(like.dtype.element_ty), right.to(like.dtype.element_ty)
    return tl.dot(left, right, total, input_precision="ieee")


@triton.jit
def rounded(value, like):
    """Rounds `value` to the precision of the tensor that `like` points into."""
    return value.to(like.dtype.element_ty).to(tl.float32)
