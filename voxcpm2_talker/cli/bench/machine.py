"""Describes the machine that a figure was measured on, without naming the user or the host."""

import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

PACKAGES = ("voxcpm2-talker", "torch", "triton", "numba", "vllm", "vllm-omni", "voxcpm")


def describe(device: torch.device) -> dict[str, str]:
    native = "with" if torch.cpu._is_avx512_bf16_supported() else "without"
    instructions = f"{torch.backends.cpu.get_cpu_capability()}, {native} AVX-512 bfloat16"
    facts = {"cpu": f"{_cpu_name()}, {torch.get_num_threads()} threads, {instructions}"}
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        memory = f"{gpu.total_memory / 1e9:.0f} GB"
        facts["gpu"] = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {memory}, CUDA {torch.version.cuda}"
    found = [f"Python {platform.python_version()}"]
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            found.append(f"{name} {version(name)}")
    return facts | {"software": ", ".join(found)}


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def memory_in_use(device: torch.device) -> int | None:
    """Returns this process's bytes: what torch has reserved on a GPU, or else what is resident."""
    if device.type == "cuda":
        return torch.cuda.memory_reserved(device)
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return None
