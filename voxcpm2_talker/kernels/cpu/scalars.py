"""What the loops are made of. NumPy has no bfloat16, so its arrays hold the bits as uint16."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import float32
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]

# Sums may be reordered, so that they vectorise. NaN and infinity must still come through.
OPTIONS = {"fastmath": {"reassoc", "contract", "arcp"}, "error_model": "numpy", "nogil": True}
SHORT, WORD, FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()

# Taylor series, highest power first: of 2^x, and of sin(pi x) / x in x^2, both for |x| <= 1/2.
POWER = tuple(float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))
SINE = tuple(float32(math.pi**n / math.factorial(n) * (-1) ** (n // 2)) for n in range(11, 0, -2))
MOST_TWOS = float32(100)  # keeps what is made from a power clear of denormals, which are slow


def loop(function: Callable[..., None]) -> Callable[..., None]:
    try:
        return numba.njit(cache=True, **OPTIONS)(function)  # type: ignore[no-any-return]
    except RuntimeError:  # there is no folder to keep the machine code in
        return numba.njit(**OPTIONS)(function)  # type: ignore[no-any-return]


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    return numba.njit(forceinline=True, **OPTIONS)(function)  # type: ignore[no-any-return]


def array(tensor: Tensor, *shape: int) -> Array:
    """Always contiguous, since any other layout would be compiled anew, in mid-request."""
    bits = tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor
    return np.ascontiguousarray(bits.numpy(force=True)).reshape(shape or tensor.shape)


@intrinsic
def wide(_: Any, stored: Any) -> Any:
    """An array's element as a float32."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        if stored == types.float32:
            return args[0]
        return builder.bitcast(builder.shl(builder.zext(args[0], WORD), WORD(16)), FLOAT)

    return types.float32(stored), generate


@intrinsic
def narrow(_: Any, value: Any, target: Any) -> Any:
    """A float32 as an element for `target`, rounded to the nearest, with ties to even."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        if target.dtype == types.float32:
            return args[0]
        bits = builder.bitcast(args[0], WORD)
        odd = builder.and_(builder.lshr(bits, WORD(16)), WORD(1))
        rounded = builder.add(builder.add(bits, WORD(0x7FFF)), odd)
        return builder.trunc(builder.lshr(rounded, WORD(16)), SHORT)

    return target.dtype(types.float32, target), generate


@inline
def rounded(value: float32, like: Array) -> Any:
    return wide(narrow(value, like))


@inline
def _polynomial(coefficients: tuple[float32, ...], x: float32) -> float32:
    total = float32(0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inline
def exp(x: float32) -> Any:
    """The C library's would keep a loop from vectorising."""
    twos = x * float32(math.log2(math.e))
    twos = -MOST_TWOS if twos < -MOST_TWOS else twos
    twos = MOST_TWOS if twos > MOST_TWOS else twos
    whole = np.rint(twos)
    scale = wide(np.uint16((np.int32(whole) + 127) << 7))  # 2^whole, as a bfloat16's bits
    return scale * _polynomial(POWER, twos - whole)


@inline
def sine_squared(x: float32) -> Any:
    turns = x * float32(1 / math.pi)
    near = turns - np.rint(turns)
    sine = near * _polynomial(SINE, near * near)
    return sine * sine
