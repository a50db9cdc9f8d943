"""The matrix product of a weight that is packed in panels."""

import copy
import math
import threading

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.kernels.cpu.jit import Array, array
from voxcpm2_talker.kernels.cpu.matmul import multiply, panels, tiles
from voxcpm2_talker.kernels.cpu.matmul.forms import AMX_ROWS, CACHE_LINE, Form, forms_here
from voxcpm2_talker.kernels.cpu.matmul.multiply import BLOCK, Epilogue, Scratch
from voxcpm2_talker.kernels.cpu.matmul.panels import pages
from voxcpm2_talker.kernels.cpu.matmul.rotation import IN_REGISTERS
from voxcpm2_talker.kernels.cpu.vectors import LANES
from voxcpm2_talker.model.linear import FusingProduct
from voxcpm2_talker.model.packing.precision import Precision

MIN_SHARED = 1 << 19  # multiplications, below which one thread is done before another starts


def fits(form: Form, weight: Tensor) -> bool:
    outputs, inputs = weight.shape
    step = AMX_ROWS * form.depth if form.is_amx else LANES
    if form.weights == torch.uint8:
        step = IN_REGISTERS
    return outputs % (2 * LANES) == 0 and inputs % step == 0


def forms_for(weight: Tensor, precision: Precision) -> list[Form]:
    """Returns the forms in which this CPU can multiply by the weight, the fastest first."""
    stored = {"full": weight.dtype, "bfloat16": torch.bfloat16}.get(precision, torch.uint8)
    forms = (f for f in forms_here() if f.weights == stored and f.is_int4 == (precision == "int4"))
    return [form for form in forms if fits(form, weight)]


class PanelProduct(FusingProduct):
    def __init__(self, form: Form, weight: Tensor, bias: Tensor | None) -> None:
        self.form = form
        self._dtype = weight.dtype
        self._outputs, self._inputs = weight.shape
        self.weights = panels.pack(form, weight, bias)

    def split(self, count: int) -> tuple["PanelProduct", "PanelProduct"]:
        """Returns two products: of the first `count` outputs, and of the others."""
        return self._part(0, count), self._part(count, self._outputs)

    def _part(self, start: int, stop: int) -> "PanelProduct":
        part = copy.copy(self)
        part._outputs = stop - start
        part.weights = panels.some_outputs(self.form, self.weights, slice(start, stop))
        return part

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
        """Runs the product and its epilogue.

        The kernel checks no bounds, so each `array` call here refuses a tensor of another size.
        """
        if x.dtype != self._dtype or x.shape[-1] != self._inputs:
            raise ValueError(f"a product of {self._inputs} {self._dtype} got {x.shape} {x.dtype}")
        rows = array(x, -1, self._inputs)
        count = len(rows)
        shape = *x.shape[:-1], width
        out = normed = torch.empty(shape, dtype=self._dtype)
        out_rows = normed_rows = residual_rows = array(out, count, width)
        factors = out_rows[:0].reshape(0)
        if residual is not None:
            residual_rows = array(residual, count, width)
        if weight is not None:
            normed = torch.empty(shape, dtype=self._dtype)
            normed_rows, factors = array(normed, count, width), array(weight, width)
        epilogue = Epilogue(
            kind, out_rows, residual_rows, float(scale), factors, float(eps), normed_rows
        )
        self._launch(rows, epilogue)
        return out, normed

    def _launch(self, rows: Array, epilogue: Epilogue) -> None:
        is_large = rows.size * self._outputs >= MIN_SHARED
        threads = torch.get_num_threads() if is_large else 1
        scratch = scratches.at_least(self.form, threads, self._inputs)
        multiply.multiply(threads, rows, self.weights, scratch, epilogue)


class Scratches(threading.local):
    """Scratch memory that all products of a form share, one for each calling thread."""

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
        pages((threads, math.ceil(inputs / form.chunk), BLOCK, pitch), form.inputs),
        pages((threads, BLOCK, 2), np.float32),
        pages((threads, inputs), np.float32),
        pages((threads, BLOCK, 2, tiles.SPAN), sums),
        pages((threads, CACHE_LINE // 8), np.int64),
    )


scratches = Scratches()
