"""What the kernels share.

They compute in float32, and round wherever the torch version does. A size that differs between
calls is never a compile-time constant, so a request cannot cause a compilation.
"""

from typing import Any

import torch
import triton
import triton.language as tl


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    with torch.cuda.device_of(args[0]):  # Triton launches on the thread's current device
        kernel[grid](*args, **constants)


@triton.jit
def load(pointers, inside):
    return tl.load(pointers, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def rounded(value, like):
    """To the precision of the tensor that `like` points into."""
    return value.to(like.dtype.element_ty).to(tl.float32)
