"""Every kernel compiles for real GPUs at the published sizes, within limits. This needs none."""

import re
import subprocess
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tests.kernels.launches import noting_builds
from voxcpm2_talker.cli.bench.source import FULL_SIZE
from voxcpm2_talker.kernels.cuda import common
from voxcpm2_talker.kernels.cuda.operators import OPERATORS
from voxcpm2_talker.kernels.examples import Examples
from voxcpm2_talker.model.assembly import empty_model
from voxcpm2_talker.model.config import read_config

SHARED_MEMORY = 48 * 1024  # what any card gives a block unasked
# Of 65,536 in a multiprocessor, so that it holds three blocks of 4 warps, or two of 8.
REGISTERS = {4: 168, 8: 128}
# For indices, factors and a product's last step, and in attention without tensor cores small tiles.
SCALAR_LOADS = {
    "_store": 1,
    "_solver_step": 11,
    "_attend_short": 3,
    "_attend_part": 11,
    "_merge_parts": 18,
    "_norm_product": 5,
    "_add_product": 2,
}
MULTIPLY_BFLOAT16 = "_attend_short", "_attend_part", "_norm_product", "_add_product"


def builds_at_start_up(dtype, capability):
    model = empty_model(replace(read_config(FULL_SIZE), dtype=dtype))
    model.base_lm.norm.to_empty(device="cpu")  # it says where the model is
    examples = list(Examples(model, block_size=16))
    assert {name for name, _ in examples} == set(OPERATORS)
    card = patch.object(common, "capability", lambda _: divmod(capability, 10))
    with card, noting_builds(run=False) as builds:
        for name, args in examples:
            OPERATORS[name](*args)
    return builds


def compiled(build, capability):
    kernel, arguments, constants = build
    constants = dict(constants) | {name: None for name, kind, _ in arguments if kind == "constexpr"}
    options = {name: constants.pop(name) for name in list(constants) if name.startswith("num_")}
    signature = {name: kind for name, kind, _ in arguments} | dict.fromkeys(constants, "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i, a in enumerate(arguments) if a[2]}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def resources(binary, folder):
    """Returns a thread's registers, and its bytes of stack, which is where spills go."""
    (cubin := folder / "kernel.cubin").write_bytes(binary.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin]
    usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))


def tensor_core_type(build, dtype, capability):
    """Returns the factors' type if a kernel should use tensor cores, and otherwise nothing."""
    kernel, _, constants = build
    if capability < 80:
        return set()
    if dict(constants).get("PRECISION") == "tf32":
        return {"tf32"} if dtype == torch.bfloat16 else set()
    is_narrow = dtype == torch.bfloat16 and kernel.__name__ in MULTIPLY_BFLOAT16
    return {"bf16"} if is_narrow else set()


@pytest.mark.parametrize(
    ("dtype", "capability"),
    # sm_75 is never given bfloat16.
    [*((torch.bfloat16, c) for c in (80, 89, 90)), *((torch.float32, c) for c in (75, 90))],
    ids=str,
)
def test_every_kernel_compiles_within_its_limits(dtype, capability, tmp_path):
    for build in builds_at_start_up(dtype, capability):
        name, binary = build[0].__name__, compiled(build, capability)
        (registers, stack), ptx = resources(binary, tmp_path), binary.asm["ptx"]
        scalar_loads = len(re.findall(r"ld\.global(?:\.nc)?\.b\d+", ptx))
        print(name, registers, "registers,", binary.metadata.shared, "B,", scalar_loads, "scalar")
        assert registers <= REGISTERS[binary.metadata.num_warps] and not stack, name
        assert binary.metadata.shared <= SHARED_MEMORY, name
        assert scalar_loads <= SCALAR_LOADS.get(name, 0), name
        factors = set(re.findall(r"mma\S*\.f32\.(tf32|bf16|f16)", ptx))
        assert factors == tensor_core_type(build, dtype, capability), name
