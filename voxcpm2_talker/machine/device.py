"""What depends on the machine: device, dtype, threads, batch size and the KV cache's room."""

import ctypes
import logging
import os
from contextlib import suppress
from pathlib import Path

import torch

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine.cores import usable_cores

logger = logging.getLogger(__name__)

DEVICE_FILES = Path("/dev")
OMP_PAUSE_SOFT = 1
CPU_CACHE_BYTES = 512 << 20
FIXED_WORKSPACE_BYTES = 896 << 20  # for prefills, clips, libraries and the graphs themselves
ROW_WORKSPACE_BYTES = 18 << 20  # twice a row's peak: the warm-up and the graphs each keep theirs
UTILIZATION = 0.9  # the share of a card that the talker may take, unless it is told another
# GiB that the talker may take -> requests in a batch, for cards of 24, 40 and 80 GB. More would
# fit, but memory stands in for speed here: too wide a batch makes every stream in it stutter.
BATCH_SIZES = {18: 64, 34: 96, 64: 128}
# On a card of 8 GB the workspace of a larger batch would take most of the KV cache's room.
SMALL_CARD_BYTES = 10 << 30
SMALL_CARD_BATCH_SIZE = 16


def pick_device(name: str | None = None) -> torch.device:
    if not name:
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu":
            check_no_gpu_is_missed()
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or (index and not index.isdecimal()):
        raise TalkerError(f"device must be cpu, cuda or cuda:N, not {name!r}")
    if int(index or 0) >= torch.cuda.device_count():
        raise TalkerError(f"device {name!r} is not available on this machine")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def check_no_gpu_is_missed() -> None:
    """Raises if the machine has an NVIDIA GPU. Call it before falling back to the CPU.

    A container without the driver's libraries would otherwise serve on the CPU in silence. Hiding
    the GPUs asks for the CPU, and so does installing a torch without CUDA.
    """
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "any").strip() in ("", "-1")
    gpu = min(DEVICE_FILES.glob("nvidia[0-9]*"), default=None)
    if is_hidden or gpu is None:
        return
    if torch.version.cuda is None:
        logger.warning("%s is a GPU, but this torch has no CUDA, so the CPU is used", gpu)
        return
    raise TalkerError(
        f"{gpu} is a GPU, but torch cannot use it. Check that the driver supports CUDA "
        f"{torch.version.cuda}, that libcuda.so.1 is on LD_LIBRARY_PATH, and any "
        'CUDA_VISIBLE_DEVICES. To use the CPU, set CUDA_VISIBLE_DEVICES=""'
    )


def pick_dtype(wanted: torch.dtype, device: torch.device) -> torch.dtype:
    """Returns `wanted` if the device suits it, and otherwise float32.

    float16 is never used: the model was trained with bfloat16's range.
    """
    native = device.type == "cpu" or torch.cuda.get_device_capability(device) >= (8, 0)
    if wanted == torch.float32 or (wanted == torch.bfloat16 and native):
        return wanted
    logger.warning("%s does not suit this model on %s, so float32 is used", wanted, device)
    return torch.float32


def thread_count() -> int:
    """Returns torch's thread count, cut to the usable cores unless the user has set it."""
    chosen = torch.get_num_threads()
    return chosen if "OMP_NUM_THREADS" in os.environ else min(chosen, usable_cores())


def limit_threads() -> None:
    count = thread_count()
    if count < torch.get_num_threads():
        torch.set_num_threads(count)


def release_helper_threads() -> None:
    """Ends the calling thread's OpenMP helpers, before it leaves the work to another thread.

    OpenMP keeps idle helpers for each. Once they outnumber the cores, the busy ones sleep between
    operators, and waking them costs up to a third of a step.
    """
    with suppress(AttributeError, OSError, TypeError):  # this torch has no OpenMP 5
        ctypes.CDLL(None).omp_pause_resource_all(OMP_PAUSE_SOFT)


def batch_size_for(memory: float, usual: int) -> int:
    """Returns the requests in a batch, for a talker that may take `memory` bytes of a GPU."""
    if memory < SMALL_CARD_BYTES:
        return min(usual, SMALL_CARD_BATCH_SIZE)
    return max([usual, *(size for gib, size in BATCH_SIZES.items() if memory >= gib << 30)])


def pick_batch_size(device: torch.device, usual: int) -> int:
    """Returns the batch size for the memory that is free. Call it before loading the weights."""
    if device.type == "cpu":
        return usual
    free, total = torch.cuda.mem_get_info(device)
    return batch_size_for(min(free, total * UTILIZATION), usual)


def workspace_bytes(max_rows: int) -> int:
    """Returns what a GPU needs beside weights and KV cache, for the published model."""
    return FIXED_WORKSPACE_BYTES + max_rows * ROW_WORKSPACE_BYTES


def cache_budget(device: torch.device, max_rows: int, utilization: float = UTILIZATION) -> int:
    """Returns the bytes that the KV cache may take. Call it once the weights are loaded."""
    if device.type == "cpu":
        return CPU_CACHE_BYTES
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * utilization) - torch.cuda.memory_reserved(device)
    room = min(free, allowed)
    workspace = workspace_bytes(max_rows)
    if room <= workspace:
        logger.warning(
            "batches of %d need %d MiB of workspace, and %s has %d MiB left: lower "
            "--max-num-seqs or max_batch_size, or raise --gpu-memory-utilization",
            *(max_rows, workspace >> 20, device, room >> 20),
        )
    return max(0, room - workspace)
