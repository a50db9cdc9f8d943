"""Asks torch for this machine's GPU, in a process of its own."""

import subprocess
import sys
from dataclasses import dataclass

TIMEOUT = 90  # seconds; a broken driver can hang
SCRIPT = """
import torch
if torch.cuda.is_available():
    card = torch.cuda.get_device_properties(0)
    print("gpu:", card.total_memory, card.name)
"""


@dataclass(frozen=True)
class Machine:
    gpu: str | None = None
    gpu_bytes: int = 0
    fault: str | None = None  # why torch gave no answer


def detect_machine() -> Machine:
    command = [sys.executable, "-c", SCRIPT]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        return Machine(fault=f"it gave no answer in {TIMEOUT} s")
    if done.returncode:
        return Machine(fault=done.stderr.strip().rpartition("\n")[2] or "it crashed")
    if "gpu:" not in done.stdout:
        return Machine()
    size, name = done.stdout.rpartition("gpu:")[2].strip().split(maxsplit=1)
    return Machine(name, int(size))
