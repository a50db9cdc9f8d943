"""Turns `serve --replicas N` into vllm-omni's flags, once the machine is known to have room."""

import json
import os
import re
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine.device import CPU_CACHE_BYTES, thread_count
from voxcpm2_talker.model.weights import weight_files

STAGE_ID = "0"


def replica_flags(args: Namespace) -> list[str]:
    """Returns flags that go after the user's, since the last `--stage-overrides` counts.

    The deploy file's `devices: "0"` is a template, from which replica n gets visible GPU n.
    """
    count = args.replicas
    _check_no_other_overrides(args.other_flags, args.config)
    overrides = _overrides(args.stage_overrides)
    stage = overrides.get(STAGE_ID, {})
    rivals = {
        "num_replicas in --stage-overrides": stage.get("num_replicas"),
        "--omni-dp-size-local": args.omni_dp_size_local,
    }
    for name, value in rivals.items():
        if value is not None and str(value) != str(count):
            raise TalkerError(f"--replicas {count} contradicts {name}, which is {value}")
    _check_devices(count, stage.get("devices"))
    if args.omni_master_address:  # a head or a worker ignores num_replicas
        return ["--omni-dp-size-local", str(count)]
    overrides[STAGE_ID] = stage | {"num_replicas": count}
    return ["--stage-overrides", json.dumps(overrides)]


def share_the_cpu(count: int, folder: Path, is_quantized: bool) -> None:
    """Divides a CPU's threads among the replicas, and checks that they fit its memory.

    Left alone, each replica would start a thread for every core, and all would wait for them.
    """
    if count == 1 or torch.cuda.device_count():
        return
    weights = sum(path.stat().st_size for path in weight_files(folder))
    # At the least: int8 may be a quarter of what is stored.
    each = weights // (4 if is_quantized else 1) + CPU_CACHE_BYTES
    total = psutil.virtual_memory().total
    if count * each > total:
        raise TalkerError(
            f"--replicas {count} needs at least {count * each / 2**30:.1f} GiB, since each holds "
            f"its own weights and KV cache, and this machine has {total / 2**30:.1f} GiB"
        )
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, thread_count() // count)))


def _check_no_other_overrides(flags: list[str], config: str | None) -> None:
    """Refuses vLLM's two other spellings of `--stage-overrides`, which would clash with ours."""
    text = "\n".join(flags)
    with suppress(OSError):  # vLLM reports a file that cannot be read
        text += f"\n{Path(config).read_text(errors='replace')}" if config else ""
    if re.search(r"^(--stage[-_]overrides\.|stage[-_]overrides\s*:)", text, re.MULTILINE):
        raise TalkerError("with --replicas, give --stage-overrides as one flag that holds JSON")


def _overrides(text: str | None) -> dict[str, dict[str, Any]]:
    try:
        stages = json.loads(text or "{}")
    except ValueError as error:
        raise TalkerError(f"--stage-overrides is not valid JSON: {error}") from error
    if not isinstance(stages, dict) or not all(isinstance(s, dict) for s in stages.values()):
        raise TalkerError('--stage-overrides must look like {"0": {"max_num_seqs": 64}}')
    return stages


def _check_devices(count: int, devices: object) -> None:
    """Refuses an index past the visible GPUs, which vllm-omni would take for a physical one."""
    template = devices is None or str(devices) == "0"
    names = [str(n) for n in range(count)] if template else str(devices).split(",")
    if len(names) != count or not all(name.strip().isdecimal() for name in names):
        raise TalkerError(
            f"--replicas {count} needs as many numbers in the devices of --stage-overrides, "
            f"not {devices!r}"
        )
    needed = max(map(int, names)) + 1
    visible = torch.cuda.device_count()
    if 0 < visible < needed:
        raise TalkerError(
            f"--replicas {count} needs {needed} visible GPUs, and this process sees {visible}; "
            "lower it, or check CUDA_VISIBLE_DEVICES"
        )
