"""Tuples of arrays in the form that kernels use, so that a call need not convert them again.

Numba converts each argument at every call, and a layer's weights are some twenty arrays.
"""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numba import types
from numba.extending import intrinsic

from voxcpm2_talker.kernels.cpu.jit import Array, kernel

RECORD_BYTES = 2048

T = TypeVar("T")


class Records(NamedTuple, Generic[T]):
    """Tuples in Numba's own layout. `rows` holds only addresses, so keep the values alive."""

    rows: Array  # [values, RECORD_BYTES]
    first: T  # tells the compiler their type


def records_of(values: Sequence[T]) -> Records[T]:
    """Converts the values, which must all have the same Numba type."""
    rows = np.zeros((len(values), RECORD_BYTES), np.uint8)
    for row, value in zip(rows, values, strict=True):
        _write(row, value)
    return Records(rows, values[0])


@kernel
def _write(row: Array, value: object) -> None:
    _store(row, value)


@intrinsic
def _store(_: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        assert context.get_abi_sizeof(args[1].type) <= RECORD_BYTES
        data = context.make_array(row)(context, builder, args[0]).data
        builder.store(args[1], builder.bitcast(data, args[1].type.as_pointer()), align=1)

    return types.void(row, value), emit


@intrinsic
def read(_: Any, row: Any, like: Any) -> Any:
    """Returns the value in one of `Records.rows`. `like` is `Records.first`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(row)(context, builder, args[0]).data
        return builder.load(builder.bitcast(data, args[1].type.as_pointer()), align=1)

    return like(row, like), emit
