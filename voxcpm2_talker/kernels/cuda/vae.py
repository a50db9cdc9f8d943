"""The VAE's activation, alone and behind a depthwise convolution. One build serves every layer."""

import triton
import triton.language as tl
from torch import Tensor

from voxcpm2_talker.kernels.cuda.common import launch, load

TILE = 1024


@triton.jit
def _activated(x, alpha):
    wave = tl.sin(alpha * x)
    return x + wave * wave / (alpha + 1e-9)


@triton.jit(do_not_specialize=["size", "channels"])
def _snake(x, alpha, out, size, channels, TILE: tl.constexpr):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside, at = index < size, tl.program_id(1).to(tl.int64) * size + index
    value = _activated(load(x + at, inside), load(alpha + index % channels, inside))
    tl.store(out + at, value, mask=inside)


def snake(x: Tensor, alpha: Tensor) -> Tensor:
    out, size = x.new_empty(x.shape), x.numel() // len(x)
    grid = triton.cdiv(size, TILE), len(x)
    launch(_snake, grid, x.contiguous(), alpha, out, size, len(alpha), TILE=TILE)
    return out


@triton.jit(do_not_specialize=["past", "size", "channels", "spacing", "past_stride"])
def _depthwise(
    x, past, taps, bias, alpha, out, size, channels, spacing, past_stride,
    TAPS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """A row is `size` values, and one tap's input lies `spacing` values from the next's."""
    row = tl.program_id(1).to(tl.int64)
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside, channel = index < size, index % channels
    total = load(bias + channel, inside)
    for tap in tl.static_range(TAPS):
        source = index - (TAPS - 1 - tap) * spacing
        fresh = load(x + row * size + source, inside & (source >= 0))
        old = load(past + row * past_stride + index + tap * spacing, inside & (source < 0))
        total += (fresh + old) * load(taps + tap * channels + channel, inside)
    if alpha is not None:
        total = _activated(total, load(alpha + channel, inside))
    tl.store(out + row * size + index, total, mask=inside)


def depthwise(x: Tensor, past: Tensor, taps: Tensor, bias: Tensor, alpha: Tensor | None) -> Tensor:
    """The rows of `past` may lie apart, since they are pieces of a flat state."""
    out, size = x.new_empty(x.shape), x.numel() // len(x)
    spacing = past.shape[1] // (len(taps) - 1) * len(bias)
    args = x.contiguous(), past, taps, bias, alpha, out, size, len(bias), spacing, past.stride(0)
    launch(_depthwise, (triton.cdiv(size, TILE), len(x)), *args, TAPS=len(taps), TILE=TILE)
    return out
