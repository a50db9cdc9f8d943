"""A weight in panels, and the products that it takes part in."""

import math
import mmap
import sys
import threading
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.kernels.cpu import multiply, tiles
from voxcpm2_talker.kernels.cpu.forms import AMX_ROWS, CACHE_LINE, Form, forms_here
from voxcpm2_talker.kernels.cpu.jit import NOTHING, Array, array, tensor
from voxcpm2_talker.kernels.cpu.multiply import BLOCK, MIDDLE, Ending, Scratch, Weights
from voxcpm2_talker.kernels.cpu.rotation import IN_REGISTERS, normalise
from voxcpm2_talker.kernels.cpu.vectors import LANES
from voxcpm2_talker.model import rounding
from voxcpm2_talker.model.linear import FusingProduct

CACHED_BYTES = 1 << 19  # a weight up to this size stays in each core's cache
LEAST_SHARED = 1 << 19  # multiplications, below which one thread is done before another starts


def fits(form: Form, weight: Tensor) -> bool:
    outputs, inputs = weight.shape
    step = AMX_ROWS * form.depth if form.is_amx else LANES
    if form.weights == torch.uint8:
        step = IN_REGISTERS
    return outputs % (2 * LANES) == 0 and inputs % step == 0


def forms_for(weight: Tensor, stored: torch.dtype) -> list[Form]:
    """The fastest first."""
    return [form for form in forms_here() if form.weights == stored and fits(form, weight)]


class PanelProduct(FusingProduct):
    def __init__(self, form: Form, weight: Tensor, bias: Tensor | None) -> None:
        self.form, self._dtype = form, weight.dtype
        self._outputs, self._inputs = weight.shape
        self.weights = _pack(form, weight, bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self._run(x, multiply.PLAIN, self._outputs)[0]

    def gate(self, x: Tensor) -> Tensor:
        return self._run(x, multiply.GATED, self._outputs // 2)[0]

    def add(self, x: Tensor, residual: Tensor) -> Tensor:
        return self._run(x, multiply.ADDED, self._outputs, residual)[0]

    def add_norm(
        self, x: Tensor, residual: Tensor, scale: float, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        return self._run(x, multiply.NORMED, self._outputs, residual, scale, weight, eps)

    def _run(
        self,
        x: Tensor,
        kind: int,
        width: int,
        residual: Tensor | None = None,
        scale: float = 1,
        weight: Tensor | None = None,
        eps: float = 0,
    ) -> tuple[Tensor, Tensor]:
        """The kernel checks no bounds: each `array` here refuses a tensor of another size."""
        if x.dtype != self._dtype or x.shape[-1] != self._inputs:
            raise ValueError(f"a product of {self._inputs} {self._dtype} got {x.shape} {x.dtype}")
        rows = array(x, -1, self._inputs)
        count, shape = len(rows), (*x.shape[:-1], width)
        out = normed = torch.empty(shape, dtype=self._dtype)
        out_rows = normed_rows = residual_rows = array(out, count, width)
        factors = out_rows[:0].reshape(0)
        if residual is not None:
            residual_rows = array(residual, count, width)
        if weight is not None:
            normed = torch.empty(shape, dtype=self._dtype)
            normed_rows, factors = array(normed, count, width), array(weight, width)
        end = Ending(kind, out_rows, residual_rows, float(scale), factors, float(eps), normed_rows)
        self._launch(rows, end)
        return out, normed

    def _launch(self, rows: Array, end: Ending) -> None:
        is_large = rows.size * self._outputs >= LEAST_SHARED
        threads = torch.get_num_threads() if is_large else 1
        scratch = scratches.at_least(self.form, threads, self._inputs)
        multiply.multiply(threads, rows, self.weights, scratch, end)


def _pack(form: Form, weight: Tensor, bias: Tensor | None) -> Weights:
    outputs, inputs = weight.shape
    scales, factors, top = NOTHING, NOTHING, 0
    if form.weights == torch.uint8:
        quantised = rounding.quantise(weight, MIDDLE - 1, normalise)
        weight = quantised.levels.view(torch.uint8).add_(MIDDLE)
        scales, factors = array(quantised.scales), array(quantised.factors)
        top = min(MIDDLE - 1, (2**31 - 1) // (255 * inputs))  # so that no sum overflows 32 bits
    count = outputs // (2 * form.lanes)
    panels = _pages((count, weight.nbytes // count), np.uint8, huge=True)
    # A turn's inputs lie together, so they move as one word.
    word = {2: torch.int16, 4: torch.int32}[form.depth * weight.itemsize]
    words = weight.contiguous().view(word).view(2, count, form.lanes, -1)
    tensor(panels).view(word).view(count, -1, 2, form.lanes).copy_(words.permute(1, 3, 0, 2))
    wide_bias = NOTHING if bias is None else array(bias.detach().float())
    shape = tiles.addresses(form), form.lanes, form.turn_bytes, form.chunk, _own_rows(form, panels)
    rounded = rounding.block_for(inputs), top, form.arithmetic == "int8_pairs"
    return Weights(panels, wide_bias, *shape, scales, factors, *rounded)


def _own_rows(form: Form, panels: Array) -> int:
    """AMX is so fast that no count of rows hides a second reading of the weight from memory."""
    if panels.size <= CACHED_BYTES:
        return form.rows
    return sys.maxsize if form.is_amx else BLOCK // 2


def _pages(shape: tuple[int, ...], dtype: type[np.generic], huge: bool = False) -> Array:
    """Aligned memory that costs nothing until it is written."""
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE)
    if huge:  # or streaming a weight misses the TLB every 4 KB
        with suppress(AttributeError, OSError):  # this system has no such pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


class Scratches(threading.local):
    """All products of a form share one, for each thread that calls them."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, int, Scratch]] = {}

    def at_least(self, form: Form, threads: int, inputs: int) -> Scratch:
        kept = self._kept.get(form.name)
        if kept is None or threads > kept[0] or inputs > kept[1]:
            size = (max(threads, kept[0]), max(inputs, kept[1])) if kept else (threads, inputs)
            kept = self._kept[form.name] = *size, _scratch(form, *size)
        return kept[2]


def _scratch(form: Form, threads: int, inputs: int) -> Scratch:
    pitch = form.pitch // np.dtype(form.inputs).itemsize
    sums = np.int32 if form.weights == torch.uint8 else np.float32
    return Scratch(
        _pages((threads, math.ceil(inputs / form.chunk), BLOCK, pitch), form.inputs),
        _pages((threads, BLOCK, 2), np.float32),
        _pages((threads, inputs), np.float32),
        _pages((threads, BLOCK, 2, tiles.SPAN), sums),
        _pages((threads, CACHE_LINE // 8), np.int64),
    )


scratches = Scratches()
