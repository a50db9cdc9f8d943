"""The innermost loop of a product, in LLVM IR: a few rows times one panel, summed in registers.

While a tile works on one panel it prefetches a later one, so that memory and arithmetic overlap.
Each sum is made in the order of its inputs, so a row's result does not depend on the other rows.
"""

import struct
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voxcpm2_talker.kernels.cpu.jit import Array
from voxcpm2_talker.kernels.cpu.matmul.forms import AMX_ROWS, CACHE_LINE, Form
from voxcpm2_talker.kernels.cpu.vectors import WORD, broadcast, call

SPAN = 64  # a row's sums are [2, SPAN]: a panel's two registers go to the two halves
BYTE, SHORT, LONG = ir.IntType(8), ir.IntType(16), ir.IntType(64)
# A tile's arguments: the addresses of inputs, weights and sums, the number of iterations, whether
# the sums continue from an earlier chunk, and the address to prefetch with its step for each
# iteration.
SIGNATURE = ir.FunctionType(ir.VoidType(), [LONG] * 7)
READ, INTO_L2, DATA = WORD(0), WORD(2), WORD(1)
MULTIPLY_ADD = {
    16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
}


class Bfloat(ir.HalfType):
    """LLVM's bfloat type, which llvmlite lacks."""

    def __str__(self) -> str:
        return "bfloat"


class Writer:
    """Writes the function for one form and one number of rows."""

    def __init__(self, module: Any, form: Form, rows: int) -> None:
        self.form = form
        self.rows = rows
        self.function = ir.Function(module, SIGNATURE, f"tile{rows}")
        self.b = ir.IRBuilder(self.function.append_basic_block())

    def _prefetch_line(self, address: Any) -> None:
        hint = self._at(address, 0, BYTE), READ, INTO_L2, DATA
        call(self.b, "llvm.prefetch.p0", ir.VoidType(), *hint)

    def _at(self, address: Any, offset: int, kind: Any) -> Any:
        return self.b.inttoptr(self.b.add(address, LONG(offset)), kind.as_pointer())


class Tile(Writer):
    """Writes a tile in which each row has two vector registers of sums."""

    def __init__(self, module: Any, form: Form, rows: int) -> None:
        super().__init__(module, form, rows)
        self.words = ir.VectorType(WORD, form.lanes)
        self.floats = ir.VectorType(ir.FloatType(), form.lanes)
        self.sum = self.words if form.arithmetic.startswith("int") else self.floats
        self.sums = {
            (row, half): cgutils.alloca_once_value(self.b, self.sum(None))
            for row in range(rows)
            for half in (0, 1)
        }

    def write(self) -> None:
        b = self.b
        form = self.form
        inputs, weights, out, iterations, accumulates, ahead, step = self.function.args
        targets = {(r, h): self._at(out, 4 * SPAN * (2 * r + h), self.sum) for r, h in self.sums}
        with b.if_then(b.icmp_signed("!=", accumulates, LONG(0))):
            for key, target in targets.items():
                b.store(b.load(target, align=4), self.sums[key])
        with cgutils.for_range(b, iterations) as loop:
            taken = form.depth * np.dtype(form.inputs).itemsize
            x = b.add(inputs, b.mul(loop.index, LONG(taken)))
            w = b.add(weights, b.mul(loop.index, LONG(form.iteration_bytes)))
            self._iteration(x, w, b.add(ahead, b.mul(loop.index, step)), step)
        for key, target in targets.items():
            b.store(b.load(self.sums[key]), target, align=4)
        b.ret_void()

    def _iteration(self, x: Any, w: Any, ahead: Any, step: Any) -> None:
        self._prefetch(ahead, step)
        getattr(self, self.form.arithmetic)(x, w)

    def float32(self, x: Any, w: Any) -> None:
        self._add(x, 0, self._weights(w, self.floats), self._fma)

    def widened(self, x: Any, w: Any) -> None:
        """Multiplies in float32. Two bfloat16 weights share a word, each a float32's upper half."""
        b = self.b
        words = self.words
        first = [b.shl(pair, words(16)) for pair in self._weights(w, words)]
        self._add(x, 0, [b.bitcast(v, self.floats) for v in first], self._fma)
        b.fence("seq_cst", "singlethread")  # AVX2 has no registers to keep the pairs in
        second = [b.and_(pair, words(-1 << 16)) for pair in self._weights(w, words)]
        self._add(x, 4, [b.bitcast(v, self.floats) for v in second], self._fma)

    def bfloat16(self, x: Any, w: Any) -> None:
        self._add(x, 0, self._weights(w, ir.VectorType(Bfloat(), 32)), self._dpbf16ps)

    def int8_pairs(self, x: Any, w: Any) -> None:
        """Multiplies without VNNI: two products are summed in 16 bits, as `round_row` allows."""
        self._add(x, 0, self._weights(w, ir.VectorType(BYTE, 4 * self.form.lanes)), self._pmaddubsw)

    def int8(self, x: Any, w: Any) -> None:
        self._add(x, 0, self._weights(w, self.words), self._dpbusd)

    def _fma(self, total: Any, w: Any, x: Any) -> Any:
        return call(self.b, f"llvm.fma.v{self.form.lanes}f32", self.sum, w, x, total)

    def _dpbf16ps(self, total: Any, w: Any, x: Any) -> Any:
        return call(self.b, "llvm.x86.avx512bf16.dpbf16ps.512", self.sum, total, w, x)

    def _pmaddubsw(self, total: Any, w: Any, x: Any) -> Any:
        shorts = ir.VectorType(SHORT, 2 * self.form.lanes)
        of_bytes, of_shorts = MULTIPLY_ADD[self.form.lanes]
        pairs = call(self.b, f"llvm.x86.{of_bytes}", shorts, w, x)
        return self.b.add(total, call(self.b, f"llvm.x86.{of_shorts}", self.sum, pairs, shorts(1)))

    def _dpbusd(self, total: Any, w: Any, x: Any) -> Any:
        return call(self.b, "llvm.x86.avx512.vpdpbusd.512", self.sum, total, w, x)

    def _add(self, x: Any, offset: int, weights: list[Any], instruction: Any) -> None:
        """Multiplies each row's next input word, in every lane, by both weight registers."""
        b = self.b
        for row in range(self.rows):
            word = b.load(self._at(x, row * self.form.pitch + offset, ir.FloatType()))
            inputs = b.bitcast(broadcast(b, word, self.form.lanes), weights[0].type)
            for half, weight in enumerate(weights):
                total = self.sums[row, half]
                b.store(instruction(b.load(total), weight, inputs), total)

    def _weights(self, w: Any, kind: Any) -> list[Any]:
        size = self.form.iteration_bytes // 2
        return [self.b.load(self._at(w, half * size, kind), align=1) for half in (0, 1)]

    def _prefetch(self, ahead: Any, step: Any) -> None:
        b = self.b
        lines = max(1, self.form.iteration_bytes // CACHE_LINE)
        for line in range(lines):
            self._prefetch_line(b.add(ahead, b.udiv(b.mul(step, LONG(line)), LONG(lines))))


class Int4Tile(Tile):
    """Writes a tile that takes one group of int4 weights in each iteration.

    The weights become `low + step * nibble`, and are then multiplied as int8.
    """

    def _iteration(self, x: Any, w: Any, ahead: Any, step: Any) -> None:
        b = self.b
        size = 4 * self.form.lanes
        octets, shorts = ir.VectorType(BYTE, size), ir.VectorType(SHORT, size // 2)
        head = b.load(self._at(w, 0, octets), align=1)
        steps = [
            b.and_(b.bitcast(self._broadcast_byte(head, i), shorts), shorts(0xFF)) for i in (0, 2)
        ]
        lows = [self._broadcast_byte(head, i) for i in (1, 3)]
        words = self.form.depth // 4
        stride = b.udiv(step, LONG(words + 1))
        self._prefetch_line(b.add(ahead, b.mul(stride, LONG(words))))
        with cgutils.for_range(b, LONG(words)) as loop:
            self._prefetch_line(b.add(ahead, b.mul(stride, loop.index)))
            both = b.load(self._at(b.add(w, b.mul(loop.index, LONG(size))), size, shorts), align=1)
            nibbles = [b.and_(each, shorts(0x0F0F)) for each in (both, b.lshr(both, shorts(4)))]
            # No product passes 255, so one 16-bit multiplication serves two bytes.
            scaled = [b.bitcast(b.mul(*pair), octets) for pair in zip(nibbles, steps, strict=True)]
            levels = [b.add(*pair) for pair in zip(scaled, lows, strict=True)]
            self._add_levels(b.add(x, b.mul(loop.index, LONG(4))), levels)

    def _broadcast_byte(self, head: Any, index: int) -> Any:
        """Fills each word with its own byte at `index`."""
        targets = [target - target % 4 + index for target in range(head.type.count)]
        return self.b.shuffle_vector(head, head, ir.VectorType(WORD, len(targets))(targets))

    def _add_levels(self, x: Any, levels: list[Any]) -> None:
        if self.form.arithmetic == "int8_pairs":
            self._add(x, 0, levels, self._pmaddubsw)
        else:
            self._add(x, 0, [self.b.bitcast(each, self.words) for each in levels], self._dpbusd)


class AmxTile(Writer):
    """Writes an AMX tile.

    One instruction does `AMX_ROWS` iterations of half a panel and as many rows.

    Registers 0 to 3 hold the sums of two bands of rows, 4 and 5 their inputs, 6 and 7 the weights.
    """

    INPUTS, WEIGHTS = 4, 6

    def __init__(self, module: Any, form: Form, rows: int) -> None:
        super().__init__(module, form, rows)
        self.heights = min(rows, AMX_ROWS), max(rows - AMX_ROWS, 0)
        self.bands = [band for band, height in enumerate(self.heights) if height]

    def write(self) -> None:
        b = self.b
        inputs, weights, out, iterations, accumulates, ahead, step = self.function.args
        self._configure()
        with b.if_then(b.icmp_signed("!=", accumulates, LONG(0))):
            self._move_sums("tileloadd64", out)
        with cgutils.for_range_slice(b, LONG(0), iterations, LONG(AMX_ROWS)) as (iteration, _):
            self._prefetch(b.add(ahead, b.mul(iteration, step)), b.mul(step, LONG(AMX_ROWS)))
            x = b.add(inputs, b.mul(iteration, LONG(CACHE_LINE // AMX_ROWS)))
            self._add(x, b.add(weights, b.mul(iteration, LONG(self.form.iteration_bytes))))
        self._move_sums("tilestored64", out)
        b.ret_void()

    def _configure(self) -> None:
        """Sets the registers' shapes, which oneDNN may have changed. That clears them too."""
        top, bottom = self.heights
        heights = top, top, bottom, bottom, top, bottom, AMX_ROWS, AMX_ROWS
        widths = (CACHE_LINE if height else 0 for height in heights)
        palette = struct.pack("<B15x8H16x8B8x", 1, *widths, *heights)
        shapes = cgutils.global_constant(
            self.b, f"shapes{self.rows}", cgutils.make_bytearray(palette)
        )
        self._emit("ldtilecfg", self.b.bitcast(shapes, BYTE.as_pointer()))

    def _add(self, x: Any, w: Any) -> None:
        form = self.form
        multiply = "tdpbsud" if form.arithmetic == "int8" else "tdpbf16ps"
        for band in self.bands:
            first = band * AMX_ROWS * form.pitch
            self._move("tileloadd64", self.INPUTS + band, x, first, form.pitch)
            for half in (0, 1):
                if not band:  # with a hint, so that they leave the inputs in the first cache
                    first = half * CACHE_LINE
                    self._move("tileloaddt164", self.WEIGHTS + half, w, first, form.iteration_bytes)
                registers = 2 * band + half, self.INPUTS + band, self.WEIGHTS + half
                self._emit(multiply, *map(BYTE, registers))

    def _prefetch(self, ahead: Any, size: Any) -> None:
        with cgutils.for_range_slice(self.b, LONG(0), size, LONG(CACHE_LINE)) as (offset, _):
            self._prefetch_line(self.b.add(ahead, offset))

    def _move_sums(self, instruction: str, out: Any) -> None:
        for band in self.bands:
            for half in (0, 1):
                first = 4 * SPAN * (2 * band * AMX_ROWS + half)
                self._move(instruction, 2 * band + half, out, first, 8 * SPAN)

    def _move(self, instruction: str, register: int, base: Any, first: int, pitch: int) -> None:
        self._emit(instruction, BYTE(register), self._at(base, first, BYTE), LONG(pitch))

    def _emit(self, instruction: str, *operands: Any) -> None:
        call(self.b, f"llvm.x86.{instruction}", ir.VoidType(), *operands)


def build(form: Form) -> tuple[Any, Any]:
    """Returns the LLVM module of a form's tiles, and a target with only its instructions."""
    source = ir.Module()
    writer = AmxTile if form.is_amx else Int4Tile if form.is_int4 else Tile
    for rows in range(1, form.rows + 1):
        writer(source, form, rows).write()
    features = ",".join(f"+{name}" for name in form.features)
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_default_triple().create_target_machine(features=features, jit=True)
    module = binding.parse_assembly(str(source))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # the sums become registers
    passes.add_loop_rotate_pass()
    passes.run(module, binding.create_pass_builder(target, binding.PipelineTuningOptions()))
    return module, target


@cache
def _engine(form: Form) -> Any:
    """Compiles a form's tiles. The engine owns the machine code, so it is cached for good."""
    engine = binding.create_mcjit_compiler(*build(form))
    engine.finalize_object()
    return engine


def addresses(form: Form) -> Array:
    """Returns the addresses of the tiles for 1, 2, ... rows."""
    engine = _engine(form)
    return np.array([engine.get_function_address(f"tile{n + 1}") for n in range(form.rows)])


@intrinsic
def run_tile(_: Any, address: Any, args: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> None:
        tile = builder.inttoptr(values[0], SIGNATURE.as_pointer())
        builder.call(tile, cgutils.unpack_tuple(builder, values[1]))

    return types.void(types.int64, types.UniTuple(types.int64, len(SIGNATURE.args))), emit
