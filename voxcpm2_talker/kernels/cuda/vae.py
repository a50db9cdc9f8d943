"""The VAE's activation, and its depthwise convolution. One build serves every layer.

A tile is [LANES, VECTOR]: each thread holds one vector of neighbouring channels.
"""

import triton
import triton.language as tl
from torch import Tensor

from voxcpm2_talker.kernels.cuda.common import launch, load, row_of, row_stride, vector_for

LANES = 128
RUN = 8  # outputs of a lane, which reads and activates six more inputs than that


@triton.jit
def _activated(x, alpha):
    """Applies the snake. CUDA's own sine has a slow path, which needs a stack and bloats code."""
    turns = alpha * x * 0.3183098861837907  # the sine's square repeats after pi
    angle = (turns - tl.floor(turns + 0.5)) * 3.141592653589793
    square = angle * angle
    series = (1 / 362880 - square * (1 / 39916800)) * square - 1 / 5040
    wave = (((series * square + 1 / 120) * square - 1 / 6) * square + 1) * angle
    return x + wave * wave * (1 / (alpha + 1e-9))


@triton.jit(do_not_specialize=["size", "channels"])
def _snake(x, alpha, out, size, channels, LANES: tl.constexpr, VECTOR: tl.constexpr):
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)[:, None]
    inside, within = lane < size, tl.arange(0, VECTOR)[None, :]
    at = (tl.program_id(1).to(tl.int64) * size + lane) * VECTOR + within
    value = _activated(load(x + at, inside), tl.load(alpha + lane % channels * VECTOR + within))
    tl.store(out + at, value, mask=inside)


def snake(x: Tensor, alpha: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    x = x.contiguous()
    vector = vector_for(x)
    size = x.numel() // len(x) // vector
    channels = len(alpha) // vector
    grid = triton.cdiv(size, LANES), len(x)
    launch(_snake, grid, x, alpha, out, size, channels, LANES=LANES, VECTOR=vector)
    return out


@triton.jit
def _at(start, vectors, VECTOR: tl.constexpr):
    return start + vectors * VECTOR + tl.arange(0, VECTOR)[None, :]


@triton.jit
def _keep(kept, inputs, first, size, spacing, TAPS: tl.constexpr, VECTOR: tl.constexpr):
    """Stores those of a lane's inputs that the next call will need."""
    reach = (TAPS - 1) * spacing
    for step in tl.static_range(len(inputs)):
        source = first + step * spacing - reach
        is_own = (source < 0) | (step >= TAPS - 1)  # the run before keeps the others
        is_newest = (source >= size - reach) & (source < size)
        tl.store(_at(kept, source + reach - size, VECTOR), inputs[step], mask=is_own & is_newest)


@triton.jit(
    do_not_specialize=["past", "kept", "size", "channels", "spacing", "past_stride", "kept_stride"]
)
def _depthwise(
    x, past, kept, before, taps, bias, after, out,
    size, channels, spacing, past_stride, kept_stride,
    TAPS: tl.constexpr, RUN: tl.constexpr, LANES: tl.constexpr, VECTOR: tl.constexpr,
):  # fmt: skip
    """Convolves each channel, with an optional snake before and after.

    A row is `size` vectors, and one tap's input lies `spacing` vectors from the next's. A lane
    makes RUN outputs that lie `spacing` apart too, so they share most of their inputs.
    """
    row = tl.program_id(1).to(tl.int64)
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)[:, None]
    first, channel = lane // spacing * spacing * RUN + lane % spacing, lane % channels
    x, out, reach = x + row * size * VECTOR, out + row * size * VECTOR, (TAPS - 1) * spacing
    past = row_of(past, row, past_stride, VECTOR)
    if before is not None:
        before = tl.load(_at(before, channel, VECTOR))
    if after is not None:
        after = tl.load(_at(after, channel, VECTOR))

    inputs = ()
    for step in tl.static_range(RUN + TAPS - 1):
        source = first + step * spacing - reach
        value = load(_at(x, source, VECTOR), (source >= 0) & (source < size))
        if before is not None:
            value = _activated(value, before)
        if step < TAPS - 1:
            old = load(_at(past, source + reach, VECTOR), source < 0)
            value = tl.where(source < 0, old, value)
        inputs += (value,)  # type: ignore[assignment]

    start, weights = tl.load(_at(bias, channel, VECTOR)), ()
    for tap in tl.static_range(TAPS):
        weights += (tl.load(_at(taps, tap * channels + channel, VECTOR)),)  # type: ignore[assignment]
    for step in tl.static_range(RUN):
        total = start
        for tap in tl.static_range(TAPS):
            total += inputs[step + tap] * weights[tap]
        if after is not None:
            total = _activated(total, after)
        target = first + step * spacing
        tl.store(_at(out, target, VECTOR), total, mask=target < size)
    if kept is not None:  # last, since no load may be moved ahead of a store
        kept = row_of(kept, row, kept_stride, VECTOR)
        _keep(kept, inputs, first, size, spacing, TAPS, VECTOR)


def _convolve(
    kept: Tensor | None, past: Tensor, x: Tensor,
    before: Tensor | None, taps: Tensor, bias: Tensor, after: Tensor | None,
) -> Tensor:  # fmt: skip
    """Launches `_depthwise`. `past` and `kept` are slices of a flat state, with strided rows."""
    x = x.contiguous()
    out = x.new_empty(x.shape)
    states = past, (past if kept is None else kept)
    vector = vector_for(x, *states)
    spacing = past.shape[1] // (len(taps) - 1) * len(bias)
    counts = x.numel() // len(x), len(bias), spacing, *map(row_stride, states)
    lanes = triton.cdiv(counts[0], RUN * spacing) * spacing // vector
    args = x, past, kept, before, taps, bias, after, out, *(n // vector for n in counts)
    tile = {"TAPS": len(taps), "RUN": RUN, "LANES": LANES, "VECTOR": vector}
    launch(_depthwise, (triton.cdiv(lanes, LANES), len(x)), *args, **tile)
    return out


def depthwise(x: Tensor, past: Tensor, taps: Tensor, bias: Tensor, alpha: Tensor | None) -> Tensor:
    return _convolve(None, past, x, None, taps, bias, alpha)


def spread(
    kept: Tensor, past: Tensor, x: Tensor,
    before: Tensor, taps: Tensor, bias: Tensor, after: Tensor | None,
) -> Tensor:  # fmt: skip
    return _convolve(kept, past, x, before, taps, bias, after)
