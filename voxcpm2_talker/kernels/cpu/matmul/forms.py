"""The forms that a matrix product takes, one for each kind of weight and set of instructions."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import torch
from llvmlite import binding

from voxcpm2_talker.model.packing.rounding import GROUP

Arithmetic = Literal["float32", "widened", "bfloat16", "int8_pairs", "int8"]

CHUNK_BYTES = 1024  # of each output's weights, that a tile takes at a time
CACHE_LINE = 64

AVX2 = "avx2", "fma"
AVX512 = *AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"
AMX = *AVX512, "amx-tile", "amx-bf16", "amx-int8"
AMX_ROWS = 16  # of a register, each a cache line wide


@dataclass(frozen=True)
class Form:
    """One variant of the matrix product: a weight type on one instruction set."""

    name: str
    features: tuple[str, ...]  # as LLVM names them
    weights: torch.dtype
    inputs: type[np.generic]  # as the tile reads them. A bfloat16 is its bits, a uint16.
    arithmetic: Arithmetic
    depth: int  # inputs that one iteration of the tile's loop takes
    is_int4: bool = False  # the tile widens each weight to a byte, in registers

    @property
    def is_amx(self) -> bool:
        return "amx-tile" in self.features

    @property
    def lanes(self) -> int:
        """The number of sums in a register. A panel of weights is two registers wide."""
        return 16 if "avx512f" in self.features else 8

    @property
    def rows(self) -> int:
        """The most rows that a tile has registers for."""
        if self.is_amx:
            return 2 * AMX_ROWS
        if self.is_int4:  # a group's steps and lows take four registers
            return 10 if "avx512f" in self.features else 3
        if "avx512f" in self.features:
            return 12
        return 5 if self.arithmetic == "int8_pairs" else 6

    @property
    def chunk(self) -> int:
        return CHUNK_BYTES // self.weights.itemsize

    @property
    def pitch(self) -> int:
        """The bytes between two rows' chunks. One extra cache line spreads them over the cache."""
        return self.chunk * np.dtype(self.inputs).itemsize + CACHE_LINE

    @property
    def layout(self) -> tuple[type[np.generic], int]:
        """A key that is equal for forms that lay out inputs alike, and can share scratch memory."""
        return self.inputs, self.chunk

    @property
    def iteration_bytes(self) -> int:
        if self.is_int4:  # a byte holds two weights, and a word both outputs' steps and lows
            return self.lanes * (GROUP + 4)
        return 2 * self.lanes * self.depth * self.weights.itemsize


# For each kind of weight, the fastest comes first.
FORMS = (
    Form("avx512_fp32", AVX512, torch.float32, np.float32, "float32", 1),
    Form("avx2_fp32", AVX2, torch.float32, np.float32, "float32", 1),
    Form("amx_bf16", AMX, torch.bfloat16, np.uint16, "bfloat16", 2),
    Form("avx512_bf16_dot", (*AVX512, "avx512bf16"), torch.bfloat16, np.uint16, "bfloat16", 2),
    Form("avx512_bf16", AVX512, torch.bfloat16, np.float32, "widened", 2),
    Form("avx2_bf16", AVX2, torch.bfloat16, np.float32, "widened", 2),
    Form("amx_int8", AMX, torch.uint8, np.int8, "int8", 4),
    Form("avx512_int8_vnni", (*AVX512, "avx512vnni"), torch.uint8, np.int8, "int8", 4),
    Form("avx512_int8", AVX512, torch.uint8, np.int8, "int8_pairs", 4),
    Form("avx2_int8", AVX2, torch.uint8, np.int8, "int8_pairs", 4),
    # AMX has no form of its own: it cannot widen in registers, and one row waits only for memory.
    Form("avx512_int4_vnni", (*AVX512, "avx512vnni"), torch.uint8, np.int8, "int8", GROUP, True),
    Form("avx512_int4", AVX512, torch.uint8, np.int8, "int8_pairs", GROUP, True),
    Form("avx2_int4", AVX2, torch.uint8, np.int8, "int8_pairs", GROUP, True),
)


@cache
def host_features() -> frozenset[str]:
    """Returns the CPU's features, less AVX-512 where `ATEN_CPU_CAPABILITY` disables it."""
    present = {name for name, has in binding.get_host_cpu_features().items() if has}
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return frozenset(name for name in present if not name.startswith(("avx512", "amx")))
    if "amx-tile" in present and not torch.cpu._init_amx():  # Linux enables AMX only on request
        present.remove("amx-tile")
    return frozenset(present)


def forms_here() -> list[Form]:
    return [form for form in FORMS if host_features().issuperset(form.features)]
