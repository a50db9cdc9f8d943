"""Times the host's share of a decode step, with every graph's replay stubbed.

The model is the demo, whose patches and audio have the published model's sizes. The CPU stands in
for the device, and what a GPU would do by itself is left out for every checkout alike: decoder
states are shrunk, and the copies to the device and back are timed apart.
"""

import argparse
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks import turns
from benchmarks.stopwatch import Stopwatch
from benchmarks.streams import Streams
from voxcpm2_talker.inputs import checkpoint

PROMPT_LENGTH = 200
STEPS = 16  # a round, in which each request opens one new block
ROUNDS = 9
STATE_SIZE = 64


def stub_replays(talker: Any) -> None:
    """Gives every stage a graph that does nothing, and marks all rows as finite."""
    for graphs in (talker.runner.graphs, talker.prefiller.graphs):

        def capture(stages: Iterable[Any], _: None, graphs: Any = graphs) -> None:
            graphs.replays.update(dict.fromkeys(stages, lambda: None))

        graphs.capture = capture
    talker.capture(None)
    talker.runner._staging.buffers.is_finite.fill_(True)


def stubbed_streams(count: int) -> Streams:
    model = checkpoint.load_checkpoint(checkpoint.DEMO_FOLDER, torch.device("cpu"), torch.bfloat16)
    model.audio_vae.decoder.state_size = STATE_SIZE
    streams = Streams(model, count, PROMPT_LENGTH, STEPS * (ROUNDS + 1))
    stub_replays(streams.talker)
    streams.admit_all()
    return streams


def rounds(count: int) -> Iterator[turns.Figures]:
    """Yields a step's milliseconds on the host and in copies, for each round."""
    streams = stubbed_streams(count)
    watch = Stopwatch(time.thread_time)  # other processes disturb it less than the wall clock
    watch.watch("step", streams.talker, "step")
    watch.watch("copies", streams.talker.runner._staging._inbound, "send")
    watch.watch("copies", streams.talker.runner._staging._outbound, "fetch")
    while True:
        for _ in range(STEPS):
            streams.step(streams.next_plan())
        step, copies = watch.pop("step", "copies")
        yield [(step - copies) / STEPS, copies / STEPS]


def report(checkouts: list[Path], count: int) -> None:
    env = {"OMP_NUM_THREADS": "1"}
    workers = [turns.worker(each, "benchmarks.host", count, env=env) for each in checkouts]
    with turns.together(workers) as started:
        (host, copies), *others = turns.medians(started, ROUNDS)
    figures = [host, host * 1000 / count, copies]
    for theirs in others:
        figures += [theirs[0], host / theirs[0], (host + copies) / sum(theirs)]
    turns.print_row(count, *figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, help="another checkout, measured in turns with this")
    parser.add_argument("--requests", type=int, nargs="+", default=[1, 32, 128, 256, 512])
    args = parser.parse_args()
    theirs = ["The other's host, ms", "Ratio", "Ratio with copies"] if args.beside else []
    turns.print_heads("Requests", "Host, ms", "µs a request", "Copies, ms", *theirs)
    for count in args.requests:
        report([turns.HERE, args.beside] if args.beside else [turns.HERE], count)


if __name__ == "__main__":
    main()
