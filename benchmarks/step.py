"""Times each network's part of a decode step on the CPU, with random weights of full size."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks import turns
from benchmarks.stopwatch import Stopwatch
from benchmarks.streams import Streams
from voxcpm2_talker.cli.bench import source
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.presets import PRESETS, QUANTIZATIONS

PROMPT_LENGTH, MAX_STEPS = 32, 256
PARTS = "DiT", "LMs", "Local encoder", "VAE decoder", "The step"

Setup = tuple[Path, list[str | None]]  # a checkout, and the arguments of `rounds` after `counts`


def watch_parts(model: VoxCPM2) -> Stopwatch:
    watch = Stopwatch(time.perf_counter)
    watch.watch("DiT", model.feat_decoder, "step")
    watch.watch("LMs", model, "run_lms")
    watch.watch("Local encoder", model, "embed_patches")
    watch.watch("VAE decoder", model.audio_vae.decoder, "decode")
    return watch


def rounds(
    counts: list[int], quantization: str | None, preset: str = "exact"
) -> Iterator[turns.Figures]:
    """Yields each round's mean milliseconds of `PARTS`, for each count of streams in order."""
    weights = source.Source(source.RANDOM, source.FULL_SIZE)
    model = weights.load(
        torch.device("cpu"), "bfloat16", PRESETS[preset].quantization("cpu", quantization)
    )
    solver = PRESETS[preset].solver
    batches = [Streams(model, count, PROMPT_LENGTH, MAX_STEPS, solver) for count in counts]
    for streams in batches:
        streams.talker.start()
        streams.admit_all()
    watch = watch_parts(model)
    for streams in batches:
        watch.watch("The step", streams.talker, "step")
    while True:
        yield [ms for streams in batches for ms in one_round(streams, watch)]


def one_round(streams: Streams, watch: Stopwatch) -> turns.Figures:
    steps = 3 if streams.count == 1 else 1
    for _ in range(steps):
        streams.step(streams.next_plan())
    return [spent / steps for spent in watch.pop(*PARTS)]


def report(setups: dict[str, Setup], counts: list[int], number_of_rounds: int) -> None:
    workers = [
        turns.worker(checkout, "benchmarks.step", counts, *args, env={})
        for checkout, args in setups.values()
    ]
    with turns.together(workers) as started:
        measured = turns.in_turns(started, number_of_rounds)
        gigabytes = [worker.resident_bytes / 1e9 for worker in started]
    parts = (f"{part}, ms" for part in PARTS)
    turns.print_heads("Streams", "Setup", *parts, "Times the first's speed", "Resident GB")
    by_count = np.split(measured, len(counts), axis=2)
    for count, times in zip(counts, by_count, strict=True):
        # Each round gives a ratio of its own, since the machine's speed drifts between rounds.
        ratios = np.median(times[:, :1, -1] / times[:, :, -1], 0)
        for index, name in enumerate(setups):
            rounded = (f"{time:.1f}" for time in np.median(times[:, index], 0))
            turns.print_row(count, name, *rounded, ratios[index], gigabytes[index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--presets", nargs="*", choices=PRESETS, default=list(PRESETS))
    add("--streams", type=int, nargs="+", default=[1, 8])
    add("--rounds", type=int, default=9)
    add("--beside", type=Path, help="another checkout, measured first and in turns with this")
    add("--beside-in", nargs="+", choices=["bfloat16", *QUANTIZATIONS], default=["bfloat16"])
    args = parser.parse_args()
    setups: dict[str, Setup] = {}
    for precision in args.beside_in if args.beside else ():
        quantization = None if precision == "bfloat16" else precision
        setups[f"the other, {precision}"] = args.beside, [quantization]
    setups |= {preset: (turns.HERE, [None, preset]) for preset in args.presets}
    report(setups, args.streams, args.rounds)


if __name__ == "__main__":
    main()
