"""Simulates 1,000 live streams on an H100's estimated step costs. Nothing here is measured."""

import random

import numpy as np

from tests.simulation.clockwork import Caller, Clockwork
from voxcpm2_talker.cli.bench.report.table import grid
from voxcpm2_talker.scheduling.costs import StepCosts

# 8.5 ms a step alone, and 70 ms at 128 rows. The host's share of a row is counted with the LMs'.
H100 = StepCosts(*(ms / 1e3 for ms in (0.4, 2.03, 0.168, 0.479, 0.0214, 1.28, 0.123, 0.01, 0.04)))
ROWS, LIVE_STREAMS, ARRIVING_SECONDS, BOOKS = 128, 1000, 10, 8
HEADINGS = (
    *("H100s", "Playing at once", "Had a 429", "Had an underrun"),
    *("First audio p50, p99 (ms)", "A book's longest wait (s)"),
)


def simulate(cards: int) -> tuple[str, ...]:
    """Simulates an equal share of the live streams on each GPU. Each clones a voice for 30 s."""
    rng = random.Random(0)
    everyone = []
    waits = []
    playing = 0
    for seed in range(cards):
        live = [
            Caller(rng.uniform(0, ARRIVING_SECONDS), _segments(rng), text=25, clip=40, retries=True)
            for _ in range(LIVE_STREAMS // cards)
        ]
        books = [Caller(0, [100] * 3, is_live=False, text=40) for _ in range(BOOKS)]
        playing += Clockwork(H100, ROWS, seed).run([*live, *books]).max_live_streams
        everyone += live
        waits += [book.longest_wait for book in books]
    counts = playing, sum(c.refusals > 0 for c in everyone), sum(c.silence > 0 for c in everyone)
    usual, late = np.percentile(1e3 * np.array([each.first_audio for each in everyone]), [50, 99])
    return str(cards), *map(str, counts), f"{usual:.0f}, {late:.0f}", f"{max(waits):.1f}"


def _segments(rng: random.Random) -> list[int]:
    return [rng.randint(40, 85) for _ in range(3)]


if __name__ == "__main__":
    print(__doc__, grid([HEADINGS, simulate(1), simulate(5)]), sep="\n\n")
