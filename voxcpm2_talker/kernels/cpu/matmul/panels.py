"""Lays a weight out in panels, in the order in which the tiles read it."""

import math
import mmap
import sys
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.kernels.cpu.jit import NOTHING, Array, array, tensor
from voxcpm2_talker.kernels.cpu.matmul import tiles
from voxcpm2_talker.kernels.cpu.matmul.forms import Form
from voxcpm2_talker.kernels.cpu.matmul.multiply import BLOCK, Weights
from voxcpm2_talker.kernels.cpu.matmul.rotation import normalise
from voxcpm2_talker.model.packing import rounding
from voxcpm2_talker.model.packing.rounding import GROUP, MIDDLE

CACHED_BYTES = 1 << 19  # a weight up to this size stays in each core's cache


def pack(form: Form, weight: Tensor, bias: Tensor | None) -> Weights:
    inputs = weight.shape[1]
    scales = NOTHING
    factors = NOTHING
    top = 0
    if form.weights == torch.uint8:
        quantised = rounding.quantise(weight, MIDDLE - 1, normalise)
        weight = quantised.levels.view(torch.uint8).add_(MIDDLE)
        scales, factors = array(quantised.scales), array(quantised.factors)
        top = min(MIDDLE - 1, (2**31 - 1) // (255 * inputs))  # so that no sum overflows 32 bits
    if form.is_int4:
        panels = _int4_panels(form, weight)
    else:
        panels = _panels(form, weight.to(form.weights).contiguous().view(torch.int32))
    return Weights(
        panels=panels,
        bias=NOTHING if bias is None else array(bias.detach().float()),
        tiles=tiles.addresses(form),
        lanes=form.lanes,
        iteration_bytes=form.iteration_bytes,
        chunk=form.chunk,
        chunk_bytes=form.chunk // form.depth * form.iteration_bytes,
        own_rows=_own_rows(form, panels),
        scales=scales,
        factors=factors,
        block=rounding.block_for(inputs),
        top=top,
        in_pairs=form.arithmetic == "int8_pairs",
    )


def some_outputs(form: Form, weights: Weights, outputs: slice) -> Weights:
    """Returns a copy of `weights` with only these outputs, which keep their exact bits."""
    if form.is_int4:
        raise ValueError("two outputs of an int4 weight share each byte")
    in_panels = tensor(weights.panels).view(torch.int32).unflatten(1, (-1, 2, form.lanes))
    words = in_panels.permute(2, 0, 3, 1).flatten(0, 2)
    return weights._replace(
        panels=_panels(form, words[outputs]),
        bias=weights.bias[outputs],
        scales=weights.scales[outputs],
    )


def _panels(form: Form, words: Tensor) -> Array:
    """Lays out [outputs, words] in panels. A lane takes one word in each iteration."""
    return _in_pages(words.unflatten(0, (2, -1, form.lanes)).permute(1, 3, 0, 2))


def _int4_panels(form: Form, levels: Tensor) -> Array:
    """Rounds the levels to int4, and lays them out in panels.

    A lane's group is a word of steps and lows, then words whose bytes hold two nibbles each. Low
    nibbles belong to the lane's output in the first half, and high ones to that in the second.
    """
    nibbles, steps, lows = (part.chunk(2) for part in rounding.to_int4(levels))
    head = torch.stack([steps[0], lows[0], steps[1], lows[1]], 2)
    body = (nibbles[0] | nibbles[1] << 4).unflatten(1, (-1, GROUP))
    words = torch.cat([head, body], 2).flatten(1).view(torch.int32)
    return _in_pages(words.unflatten(0, (-1, form.lanes)).transpose(1, 2))


def _in_pages(words: Tensor) -> Array:
    """Copies [panels, ...] to huge pages, as [panels, bytes]."""
    panels = pages((len(words), words[0].numel() * words.itemsize), np.uint8, huge=True)
    tensor(panels).view(words.dtype).view(words.shape).copy_(words)
    return panels


def _own_rows(form: Form, panels: Array) -> int:
    """Returns the fewest rows for which a thread should read the whole weight by itself.

    AMX is so fast that no count of rows hides a second reading of the weight from memory.
    """
    if panels.size <= CACHED_BYTES:
        return form.rows
    return sys.maxsize if form.is_amx else BLOCK // 2


def pages(shape: tuple[int, ...], dtype: type[np.generic], huge: bool = False) -> Array:
    """Returns aligned memory that costs nothing until it is written."""
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE)
    if huge:  # streaming a weight would otherwise miss the TLB every 4 KB
        with suppress(AttributeError, OSError):  # this system has no such pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)
