"""Runs a kernel on torch's own OpenMP threads.

Numba's `prange` would start a second pool, and the idle threads of each would spin in the
other's way.
"""

import ctypes
from typing import Any

import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voxcpm2_talker.kernels.cpu.jit import inline
from voxcpm2_talker.kernels.cpu.vectors import WORD, call

MIN_SHARED = 1 << 13  # elements, below which it takes longer to wake a thread than to do the work
PREFIX = "voxcpm2_"  # another library may have loaded another OpenMP under the plain names


def _link_openmp() -> None:
    """Binds torch's OpenMP functions by GNU's names, which LLVM's and Intel's runtimes have too."""
    runtime = ctypes.CDLL(torch._C.__file__)
    for name in ("GOMP_parallel", "GOMP_barrier", "omp_get_thread_num", "omp_get_num_threads"):
        if not hasattr(runtime, name):
            raise ImportError(f"this torch has no OpenMP with {name}")
        binding.add_symbol(PREFIX + name, ctypes.cast(runtime[name], ctypes.c_void_p).value)


_link_openmp()


def threads_for(elements: int) -> int:
    """Returns all threads or one, since OpenMP would end those that a smaller team leaves out."""
    return torch.get_num_threads() if elements >= MIN_SHARED else 1


@intrinsic
def parallel(typing: Any, threads: Any, work: Any, args: Any) -> Any:
    """Calls `work(*args)` on each of `threads` threads, and waits for all."""
    compiled = work.dispatcher.get_compile_result(work.get_call_type(typing, args.types, {}))

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        shared = cgutils.alloca_once_value(builder, values[2])
        signature = ir.FunctionType(ir.VoidType(), [shared.type])
        entry = ir.Function(builder.module, signature, builder.module.get_unique_name("member"))
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        given = cgutils.unpack_tuple(inner, inner.load(entry.args[0]))
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(inner, compiled.fndesc, compiled.signature, given)
        inner.ret_void()
        call(builder, PREFIX + "GOMP_parallel", ir.VoidType(), entry, shared, values[0], WORD(0))

    return types.void(types.int32, work, args), emit


def _openmp(name: str, result: Any, machine_type: Any) -> Any:
    return intrinsic(lambda _: (result(), lambda _, b, *__: call(b, PREFIX + name, machine_type)))


barrier = _openmp("GOMP_barrier", types.void, ir.VoidType())
thread_id = _openmp("omp_get_thread_num", types.int32, WORD)
num_threads = _openmp("omp_get_num_threads", types.int32, WORD)


@intrinsic
def fetch_and_increment(_: Any, counter: Any) -> Any:
    """Reads `counter[0]` and adds one, so that no two threads read the same."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", address, address.type.pointee(1), "monotonic")

    return counter.dtype(counter), emit


@inline
def part(count: int, index: int, parts: int) -> tuple[int, int]:
    """Returns the start and the stop of one of `parts` nearly equal runs."""
    return count * index // parts, count * (index + 1) // parts


@inline
def thread_range(count: int) -> range:
    """Returns this thread's share of `range(count)`."""
    start, stop = part(count, thread_id(), num_threads())
    return range(start, stop)
