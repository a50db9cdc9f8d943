"""Sixteen float32 values as one Numba value, which LLVM maps to the registers of any CPU.

Left to find vectors by itself, the compiler misses short loops, and any that sum or call `exp`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from voxcpm2_talker.kernels.cpu.jit import Array, inline

LANES = 16
WORD = ir.IntType(32)
FLOATS, WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(WORD, LANES)
WHOLE = 1.5 * 2**23  # a float32 this large has no fraction, and its low bits count in ones

Vector = Any


class VectorType(types.Type):
    pass


VECTOR = VectorType("Vector")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emits a call of an LLVM intrinsic or a C function."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def broadcast(builder: Any, value: Any, lanes: int = LANES) -> Any:
    """Emits a vector with `value` in every lane."""
    one = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, WORD(0))
    return builder.shuffle_vector(one, one, ir.VectorType(WORD, lanes)(0))


def pointer(context: Any, builder: Any, signature: Any, args: Any, lanes: int = LANES) -> Any:
    """Emits the address of `lanes` elements, for an intrinsic that takes an array and an index."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    lying = ir.VectorType(context.get_data_type(signature.args[0].dtype), lanes)
    return builder.bitcast(builder.gep(data, [args[1]]), lying.as_pointer())


@intrinsic
def load(_: Any, row: Any, index: Any) -> Any:
    """Loads a vector from `row[index]` on, out of float32, int32 or a bfloat16's bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(pointer(context, builder, signature, args), align=1)
        if row.dtype == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(stored, WORDS), WORDS(16)), FLOATS)
        return stored if row.dtype == types.float32 else builder.sitofp(stored, FLOATS)

    return VECTOR(row, types.intp), emit


@intrinsic
def store(_: Any, row: Any, index: Any, value: Any) -> Any:
    """Writes from `row[index]` on, rounding to the nearest bfloat16 or integer if need be."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = args[2]
        if row.dtype == types.uint16:
            stored = _bfloat16(builder, stored)
        elif row.dtype != types.float32:
            stored = builder.bitcast(builder.fadd(stored, FLOATS(WHOLE)), WORDS)
        if row.dtype != types.float32:
            stored = builder.trunc(stored, ir.VectorType(ir.IntType(row.dtype.bitwidth), LANES))
        builder.store(stored, pointer(context, builder, signature, args), align=1)

    return types.void(row, types.intp, value), emit


@intrinsic
def rounded(_: Any, value: Any, like: Any) -> Any:
    """Returns `value` rounded to the precision of the array `like`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        if like.dtype == types.float32:
            return args[0]
        return builder.bitcast(builder.shl(_bfloat16(builder, args[0]), WORDS(16)), FLOATS)

    return VECTOR(value, like), emit


def _bfloat16(builder: Any, value: Any) -> Any:
    """Emits the bits of the nearest bfloat16, with ties to even."""
    bits = builder.bitcast(value, WORDS)
    odd = builder.and_(builder.lshr(bits, WORDS(16)), WORDS(1))
    return builder.lshr(builder.add(builder.add(bits, WORDS(0x7FFF)), odd), WORDS(16))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == VECTOR:
        return value
    return broadcast(builder, context.cast(builder, value, kind, types.float32))


def _unary(emit: Callable[..., Any], result: Any = VECTOR) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, _as_vector(context, builder, args[0], signature.args[0]))

    return intrinsic(lambda _, x: (result(x), generate))


def _binary(emit: Callable[..., Any]) -> Any:
    """Returns an intrinsic of two vectors. Either may be a number, which is broadcast."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return intrinsic(lambda _, x, y: (VECTOR(x, y), generate))


def _arithmetic(instruction: str, *symbols: Any) -> None:
    compute = _binary(lambda b, x, y: getattr(b, instruction)(x, y, flags=["contract"]))
    for symbol in symbols:
        overload(symbol)(lambda x, y: (lambda x, y: compute(x, y)) if VECTOR in (x, y) else None)


def _total(builder: Any, value: Any) -> Any:
    """Emits the sum of all lanes, by halves, so that the order is the same on every CPU."""
    for step in (8, 4, 2, 1):
        partners = WORDS([lane ^ step for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
    return builder.extract_element(value, WORD(0))


def _neighbours(builder: Any, value: Any) -> Any:
    return builder.shuffle_vector(value, value, WORDS([lane ^ 1 for lane in range(LANES)]))


def _peak(builder: Any, x: Any, y: Any) -> Any:
    """Emits the greater magnitude. Compares bits as integers, so NaN and infinity survive."""
    x, y = (builder.and_(builder.bitcast(v, WORDS), WORDS(0x7FFFFFFF)) for v in (x, y))
    return builder.bitcast(builder.select(builder.icmp_signed(">", x, y), x, y), FLOATS)


def _power_of_two(builder: Any, whole: Any) -> Any:
    biased = builder.bitcast(builder.fadd(whole, FLOATS(WHOLE + 127)), WORDS)
    return builder.bitcast(builder.shl(biased, WORDS(23)), FLOATS)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub)
_arithmetic("fmul", operator.mul)
_arithmetic("fdiv", operator.truediv)

full = _unary(lambda b, x: x)
nearest = _unary(lambda b, x: call(b, "llvm.rint.v16f32", FLOATS, x))
neighbours = _unary(_neighbours)  # the two lanes of each pair change places
power_of_two = _unary(_power_of_two)
total = _unary(_total, types.float32)
largest = _unary(
    lambda b, x: call(b, "llvm.vector.reduce.fmaximum.v16f32", ir.FloatType(), x), types.float32
)
peak = _binary(_peak)  # the greater magnitude
# A NaN in the first operand comes through.
at_least = _binary(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x))
at_most = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), y, x))


@inline
def copy(row: Array, out: Array) -> None:
    """Copies a row, and converts its elements to `out`'s type."""
    for i in range(0, len(row), LANES):
        store(out, i, load(row, i))
