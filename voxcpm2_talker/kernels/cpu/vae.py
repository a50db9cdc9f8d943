"""The VAE's activation, and its convolution of each channel. Both are in float32.

Where channels fill no whole vectors, as in the demo's last stages, several frames count as one.
"""

import math

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from voxcpm2_talker.kernels.cpu.activations import snaked
from voxcpm2_talker.kernels.cpu.jit import NOTHING, Array, array, inline, kernel, routine
from voxcpm2_talker.kernels.cpu.team import parallel, thread_id, thread_range, threads_for
from voxcpm2_talker.kernels.cpu.vectors import LANES, copy, load, store
from voxcpm2_talker.model.convolutions import TAPS

FRAMES = 16  # that one vector of channels walks, with its weights in registers
RUN_VALUES = 1 << 15  # of a thread's task, so that what the first snake made is still in the cache
MIN_RUN = 128  # frames, since a task repeats that snake for the 54 that it may look back on


def fold_of(x: Tensor) -> int:
    """Returns the fewest frames that fill whole vectors."""
    return LANES // math.gcd(x.shape[-1], LANES)


def _repeated(weight: Tensor, fold: int) -> Array:
    return array(weight) if fold == 1 else np.concatenate([array(weight)] * fold, -1)


def snake(x: Tensor, alpha: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    alphas = _repeated(alpha, fold_of(x))
    width = len(alphas)
    _snake(threads_for(x.numel()), (array(x, -1, width), alphas, array(out, -1, width)))
    return out


@kernel
def _snake(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, _snake_share, args)


@routine
def _snake_share(x: Array, alpha: Array, out: Array) -> None:
    share = thread_range(len(x))
    _snake_frames(x[share.start : share.stop], alpha, out[share.start : share.stop])


@routine
def _snake_frames(x: Array, alpha: Array, out: Array) -> None:
    for start in range(0, len(x), FRAMES):
        for i in range(0, len(alpha), LANES):
            factor = load(alpha, i)
            for t in range(start, min(start + FRAMES, len(x))):
                store(out[t], i, snaked(load(x[t], i), factor))


def spread(
    kept: Tensor, past: Tensor, x: Tensor,
    before: Tensor, taps: Tensor, bias: Tensor, after: Tensor | None,
) -> Tensor:  # fmt: skip
    rows, lookback, channels = past.shape
    fold = fold_of(x)
    spare = -lookback % fold  # older frames, which only fill the first vector
    padded = F.pad(past, (0, 0, spare, 0)) if spare else past
    out = x.new_empty(x.shape)
    newest = past.new_empty(padded.shape)
    signals = [array(each, rows, -1, fold * channels) for each in (newest, padded, x, out)]
    weights = [_repeated(each, fold) for each in (before, taps, bias)]
    weights.append(NOTHING if after is None else _repeated(after, fold))
    threads = threads_for(x.numel())
    step = lookback // (TAPS - 1) * channels
    _spread(threads, (*signals, tuple(weights), step, _workspace(threads, *signals[1:3])))
    kept.copy_(newest.narrow(1, spare, lookback))
    return out


def _workspace(threads: int, past: Array, x: Array) -> Array:
    """Allocates each thread's buffer for one run of frames and its lookback."""
    rows, frames, channels = x.shape
    run = min(max(MIN_RUN, RUN_VALUES // channels), frames, -(-rows * frames // threads))
    return np.empty((threads, past.shape[1] + run, channels), np.float32)


@kernel
def _spread(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, _spread_runs, args)


@routine
def _spread_runs(
    kept: Array, past: Array, x: Array, out: Array,
    weights: tuple[Array, ...], step: int, workspace: Array,
) -> None:  # fmt: skip
    (rows, frames, _), lookback = x.shape, past.shape[1]
    (before, taps, bias, after), run = weights, workspace.shape[1] - lookback
    runs = -(-frames // run)
    for task in thread_range(rows * runs):
        row, start = task // runs, task % runs * run
        stop = min(start + run, frames)
        seen, result = workspace[thread_id()][: lookback + stop - start], out[row][start:stop]
        old = max(0, lookback - start)
        _copy_frames(past[row][lookback - old :], seen)
        _snake_frames(x[row][start + old - lookback : stop], before, seen[old:])
        _convolve(seen, step, taps, bias, after, result)
        if stop == frames:
            _copy_frames(seen[-lookback:], kept[row])


@inline
def _copy_frames(x: Array, out: Array) -> None:
    for t in range(len(x)):
        copy(x[t], out[t])


@routine
def _convolve(seen: Array, step: int, taps: Array, bias: Array, after: Array, out: Array) -> None:
    """Convolves one run. Taps lie `step` values apart, so loads reach into the next frames."""
    first = seen.size - out.size - (TAPS - 1) * step
    for start in range(0, len(out), FRAMES):
        frames = out[start : start + FRAMES]
        for i in range(0, len(bias), LANES):
            for t in range(len(frames)):
                value = load(bias, i)
                for tap in range(TAPS):
                    value += load(seen[start + t], first + tap * step + i) * load(taps[tap], i)
                store(frames[t], i, value)
        if len(after):
            _snake_frames(frames, after, frames)
