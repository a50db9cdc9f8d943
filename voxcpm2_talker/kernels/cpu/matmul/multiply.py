"""The loops of a product around its tiles: which thread takes what, and in which order.

Rows go in blocks, outputs in groups of panels, and inputs in chunks, so that a group's chunk of
weights comes from memory once and then serves every tile of the block from the cache.
"""

from typing import NamedTuple

from voxcpm2_talker.kernels.cpu.activations import gated
from voxcpm2_talker.kernels.cpu.jit import Array, inline, kernel, routine
from voxcpm2_talker.kernels.cpu.matmul.rotation import rotate_row, round_row
from voxcpm2_talker.kernels.cpu.matmul.tiles import SPAN, run_tile
from voxcpm2_talker.kernels.cpu.pointwise import added, norm_row
from voxcpm2_talker.kernels.cpu.team import (
    barrier,
    fetch_and_increment,
    num_threads,
    parallel,
    part,
    thread_id,
)
from voxcpm2_talker.kernels.cpu.vectors import LANES, Vector, copy, load, rounded, store
from voxcpm2_talker.model.packing.rounding import MIDDLE

BLOCK = 264  # rows
MIN_GROUPS = 8  # of panels for each thread, so that an idle thread finds some left to steal
PLAIN, GATED, ADDED, NORMED = range(4)  # the kinds of epilogue


class Weights(NamedTuple):
    """A packed weight. Each panel holds the same outputs of both halves, such as gate and up."""

    panels: Array  # [panels, bytes]
    bias: Array  # float32, or empty
    tiles: Array  # addresses
    lanes: int
    iteration_bytes: int
    chunk: int  # inputs
    chunk_bytes: int  # of one panel
    own_rows: int  # the fewest rows for which a thread reads the whole weight by itself
    # For int8 and int4.
    scales: Array
    factors: Array
    block: int
    top: int
    in_pairs: bool


class Scratch(NamedTuple):
    """Working memory. Each array has one part for each thread."""

    laid: Array  # [chunks, BLOCK, pitch]
    row_scales: Array  # [BLOCK, 2]: with the offset that `MIDDLE` causes
    rotated: Array  # [inputs]
    sums: Array  # [BLOCK, 2, SPAN]
    taken: Array  # [a cache line]: how many of the thread's panel groups have been claimed


class Epilogue(NamedTuple):
    """What a product does with its sums, and where it writes them."""

    kind: int
    out: Array
    residual: Array  # from ADDED on
    scale: float
    weight: Array  # for NORMED
    eps: float
    normed: Array


@kernel
def multiply(threads: int, x: Array, w: Weights, s: Scratch, epilogue: Epilogue) -> None:
    parallel(threads, share, (x, w, s, epilogue))


@routine
def share(x: Array, w: Weights, s: Scratch, epilogue: Epilogue) -> None:
    """Computes this thread's share of a product.

    Threads either take rows of their own, or form one group that shares all rows and divides the
    outputs. In the first way each reads the whole weight, which pays if that is cheap or serves
    many rows.
    """
    me, by_rows = thread_id(), len(x) // num_threads() >= w.own_rows
    # This thread's group among `groups`, and its rank among that group's `ranks` threads.
    group, groups, rank, ranks = (me, num_threads(), 0, 1) if by_rows else (0, 1, me, num_threads())
    first, last = part(len(x), group, groups)
    own = Scratch(s.laid[group], s.row_scales[group], s.rotated[me], s.sums[me], s.taken[group:])
    blocks = -(-(last - first) // BLOCK)
    for block in range(blocks):
        start, stop = part(last - first, block, blocks)
        if block and ranks > 1:
            barrier()
        _block(x, first + start, stop - start, rank, ranks, w, own, epilogue)


@routine
def _block(
    x: Array,
    first: int,
    rows: int,
    rank: int,
    ranks: int,
    w: Weights,
    s: Scratch,
    epilogue: Epilogue,
) -> None:
    low, high = part(rows, rank, ranks)
    _lay_out(x[first:], low, high, w, s)
    s.taken[rank, 0] = 0
    if ranks > 1:
        barrier()
    for offset in range(ranks):  # its own outputs, then what slower threads have left of theirs
        _outputs_of((rank + offset) % ranks, ranks, first, rows, w, s, epilogue)
    if epilogue.kind == NORMED:
        if ranks > 1:
            barrier()
        for row in range(first + low, first + high):
            norm_row(epilogue.out[row], epilogue.weight, epilogue.eps, epilogue.normed[row])


@routine
def _outputs_of(
    owner: int, ranks: int, first: int, rows: int, w: Weights, s: Scratch, epilogue: Epilogue
) -> None:
    start, stop = part(len(w.panels) * w.lanes // LANES, owner, ranks)
    is_coarse = ranks > 1 and (stop - start) * LANES < MIN_GROUPS * SPAN
    span = SPAN // 2 if is_coarse else SPAN
    while True:
        column = start * LANES + span * fetch_and_increment(s.taken[owner])
        if column >= stop * LANES:
            return
        width = min(span, stop * LANES - column)
        _sum(rows, column // w.lanes, width // w.lanes, w, s)
        for row in range(rows):
            _finish(row, first + row, column, width, w, s, epilogue)


@routine
def _lay_out(x: Array, low: int, high: int, w: Weights, s: Scratch) -> None:
    """Copies or quantises input rows into scratch memory.

    Takes all rows in one call, since passing these tuples costs more than a narrow row does.
    """
    rotated = s.rotated[: x.shape[1]]
    for row in range(low, high):
        if not len(w.scales):
            _copy_row(x[row], w.chunk, s.laid, row)
            continue
        rotate_row(x[row], w.factors, w.block, rotated)
        scale, levels = round_row(rotated, w.top, w.in_pairs)
        s.row_scales[row, 0], s.row_scales[row, 1] = scale, MIDDLE * levels
        _copy_row(rotated, w.chunk, s.laid, row)


@inline
def _copy_row(x: Array, chunk: int, laid: Array, row: int) -> None:
    for index in range(-(-len(x) // chunk)):
        copy(x[index * chunk : (index + 1) * chunk], laid[index, row])


@routine
def _sum(rows: int, first: int, panels: int, w: Weights, s: Scratch) -> None:
    """Runs the tiles over some panels. Each tile prefetches its share of the next chunk."""
    size, whole = w.panels.shape[1], w.chunk_bytes
    tiles = -(-rows // len(w.tiles))
    step = -(-w.iteration_bytes // tiles)
    for chunk in range(-(-size // whole)):
        done = chunk * whole
        iterations = min(whole, size - done) // w.iteration_bytes
        onward = whole if done + whole < size else panels * size - done
        for tile in range(tiles):
            start, stop = part(rows, tile, tiles)
            inputs = s.laid[chunk, start].ctypes.data
            for panel in range(panels):
                weights = w.panels[first + panel].ctypes.data + done
                sums = s.sums[start, 0, panel * w.lanes :].ctypes.data
                ahead = weights + onward + tile * step * iterations
                args = inputs, weights, sums, iterations, chunk, ahead, step
                run_tile(w.tiles[stop - start - 1], args)


@inline
def _finish(
    row: int, out_row: int, column: int, width: int, w: Weights, s: Scratch, epilogue: Epilogue
) -> None:
    half, out = len(w.panels) * w.lanes, epilogue.out[out_row]
    for i in range(0, width, LANES):
        low, high = column + i, half + column + i
        first = rounded(_result(load(s.sums[row, 0], i), row, low, w, s), out)
        second = rounded(_result(load(s.sums[row, 1], i), row, high, w, s), out)
        if epilogue.kind == GATED:
            store(out, low, gated(first, second, out))
            continue
        if epilogue.kind != PLAIN:
            first = added(load(epilogue.residual[out_row], low), first, epilogue.scale, out)
            second = added(load(epilogue.residual[out_row], high), second, epilogue.scale, out)
        store(out, low, first)
        store(out, high, second)


@inline
def _result(sums: Vector, row: int, column: int, w: Weights, s: Scratch) -> Vector:
    if len(w.scales):
        sums = (sums - s.row_scales[row, 1]) * load(w.scales, column) * s.row_scales[row, 0]
    return sums + load(w.bias, column) if len(w.bias) else sums
