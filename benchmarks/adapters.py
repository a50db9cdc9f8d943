"""Times one stream's steps at full size, alone and while an adapter of `--lora-dir` is loaded."""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks import turns
from benchmarks.streams import Streams
from voxcpm2_talker.cli.bench.source import FULL_SIZE, RANDOM, Source
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.model import lora_files
from voxcpm2_talker.model.lora_slots import add_adapter_slots
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.presets import PRESETS
from voxcpm2_talker.synthesis.loras.folder import LoraFolder

RANK = 32
ROUNDS = 4
QUIET_STEPS = 15
MAX_STEPS = 900


def write_adapter(folder: Path, model: VoxCPM2) -> None:
    """Writes a random adapter with the settings of the authors' example."""
    settings = {"r": RANK, "alpha": RANK, "enable_lm": True, "enable_dit": True}
    tensors = {}
    for path, to in lora_files.targets_of(model, lora_files.DEFAULTS | settings).items():
        tensors[f"{path}.lora_A"] = torch.randn(RANK, to.linear.in_features) / 100
        tensors[f"{path}.lora_B"] = torch.randn(to.outputs, RANK) / 100
    folder.mkdir()
    save_file(tensors, folder / lora_files.WEIGHTS[0])
    (folder / lora_files.CONFIG).write_text(json.dumps({"lora_config": settings}))


def timed_step(streams: Streams) -> float:
    began = time.perf_counter()
    streams.step(streams.next_plan())
    return time.perf_counter() - began


def steps_during_load(streams: Streams, folder: LoraFolder, name: str, slot: int) -> list[float]:
    """Steps while an adapter is copied, checked and loaded, as a server would do it."""
    steps = []
    with ThreadPoolExecutor(1) as frontend:
        copy = frontend.submit(asyncio.run, folder.current(name))
        while not copy.done():
            steps.append(timed_step(streams))
    version = copy.result()
    while not streams.talker.adapter_loader.load(slot, version, version.folder):
        steps.append(timed_step(streams))
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="realtime")
    preset = PRESETS[parser.parse_args().preset]
    device = pick_device()
    model = Source(RANDOM, FULL_SIZE).load(device, None, preset.quantization(device.type))
    add_adapter_slots(model, 2, RANK)
    streams = Streams(model, 1, 32, MAX_STEPS, preset.solver)
    streams.talker.start()
    streams.admit_all()
    turns.print_heads("Load", "Steps", "Usual step, ms", "Longest, times that", "Lost in all, ms")
    with tempfile.TemporaryDirectory() as root:
        folder = LoraFolder(Path(root), model.config, RANK)
        for number in range(ROUNDS):
            write_adapter(Path(root, str(number)), model)
            usual = statistics.median(timed_step(streams) for _ in range(QUIET_STEPS))
            steps = steps_during_load(streams, folder, str(number), number % 2)
            lost = sum(steps) - usual * len(steps)
            row = len(steps), round(usual * 1e3), max(steps) / usual, round(lost * 1e3)
            turns.print_row(str(number + 1), *row)


if __name__ == "__main__":
    main()
