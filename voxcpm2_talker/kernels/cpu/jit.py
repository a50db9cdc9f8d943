"""Compiles Python functions to kernels, and converts tensors to their arguments."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
NOTHING = np.empty(0, np.float32)  # stands for None, which would need its own compilation

# Kernels allocate nothing, so they need no reference counts, for which threads would contend.
OPTIONS = {"error_model": "numpy", "nogil": True, "_nrt": False}
INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # spares compile time
SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
SOURCE_HASH = hashlib.sha256(SOURCES).hexdigest()[:8]


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles a function that Python calls, and keeps its machine code on disk."""
    function.__qualname__ += SOURCE_HASH  # Numba's cache would miss a change in another file
    try:
        return numba.njit(cache=True, **OPTIONS)(function)  # type: ignore[no-any-return]
    except RuntimeError:  # there is no folder to keep the machine code in
        return numba.njit(**OPTIONS)(function)  # type: ignore[no-any-return]


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a part of a kernel."""
    return numba.njit(**OPTIONS, **INNER)(function)  # type: ignore[no-any-return]


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a part that is too small to be worth a call."""
    return numba.njit(forceinline=True, **OPTIONS, **INNER)(function)  # type: ignore[no-any-return]


def array(tensor: Tensor, *shape: int) -> Array:
    """Returns the tensor's memory, with a bfloat16 as its bits, since NumPy has no such type.

    The array is always contiguous: any other layout would be compiled anew, during a request.
    """
    bits = tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor
    return np.ascontiguousarray(bits.numpy()).reshape(shape or tensor.shape)


def tensor(values: Array) -> Tensor:
    """Returns the tensor that shares the array's memory. This is the inverse of `array`."""
    bits = torch.from_numpy(values)
    return bits.view(torch.bfloat16) if bits.dtype == torch.uint16 else bits
