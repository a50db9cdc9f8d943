"""Times one stream's step on quiet cores, and with a busy process on each. For Linux."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import turns
from voxcpm2_talker.presets import PRESETS, QUANTIZATIONS

OPENMPS_SPINS = "300000"  # its default
ROUNDS = 5


@contextmanager
def busy_cores() -> Iterator[None]:
    spinners = []
    try:
        for core in os.sched_getaffinity(0):
            spinners.append(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            os.sched_setaffinity(spinners[-1].pid, [core])
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def quiet_and_busy(worker: turns.Worker) -> turns.Figures:
    quiet = worker()[-1]
    with busy_cores():
        return [quiet, worker()[-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, help="another checkout, measured in turns with this")
    parser.add_argument("--preset", choices=PRESETS, default="exact")
    parser.add_argument("--quantization", choices=QUANTIZATIONS, help="overrides the preset's")
    args = parser.parse_args()
    quantization = PRESETS[args.preset].quantization("cpu", args.quantization)
    ours = quantization, args.preset
    spinning = {"GOMP_SPINCOUNT": OPENMPS_SPINS}
    step = "benchmarks.step", [1]
    workers = {
        "this": turns.worker(turns.HERE, *step, *ours, env={}),
        "this, with OpenMP's own spinning": turns.worker(turns.HERE, *step, *ours, env=spinning),
    }
    if args.beside:
        other = turns.worker(args.beside, *step, quantization, env={})
        workers["the other, with its default solver"] = other
    with turns.together(list(workers.values())) as started:
        figures = turns.medians([partial(quiet_and_busy, each) for each in started], ROUNDS)
    turns.print_heads("Checkout", "Quiet, ms", "Busy, ms", "Ratio")
    for name, (quiet, busy) in zip(workers, figures, strict=True):
        turns.print_row(name, round(quiet), round(busy), busy / quiet)


if __name__ == "__main__":
    main()
