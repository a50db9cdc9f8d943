"""Defines the scenarios: which requests are sent, by how many users, and when."""

import random
from dataclasses import dataclass
from itertools import accumulate

from voxcpm2_talker.cli.bench.jobs import KINDS, LONG_CLIP, Job, make_job

ARRIVALS = ("staggered", "poisson")
NAMES = (*KINDS, *ARRIVALS, "clips")
ARRIVALS_PER_STREAM = 2
MIX = ("short", "short", "long", "cloned")


@dataclass(frozen=True)
class User:
    """A simulated user, who sends its jobs one after another."""

    jobs: list[Job]
    delay: float = 0
    interrupts: bool = False  # whether it starts only once all the others are playing


@dataclass(frozen=True)
class Scenario:
    name: str
    streams: int

    def __str__(self) -> str:
        return f"{self.name} x{self.streams}"

    def users(self, number: int, max_patches: int | None, gap: float) -> list[User]:
        """Returns the users of round `number`, whose arrivals are the same for every target.

        `gap` is the mean time between two arrivals.
        """
        rng = random.Random()

        def job(kind: str) -> Job:
            return make_job(KINDS[kind], rng, max_patches)

        if self.name in ARRIVALS:
            delays = enumerate(self._delays(number, gap))
            return [User([job(MIX[index % len(MIX)])], delay) for index, delay in delays]
        if self.name == "clips":
            playing = [User([job("long")]) for _ in range(self.streams)]
            return [*playing, User([make_job(LONG_CLIP, rng) for _ in range(2)], interrupts=True)]
        return [User([job(self.name)]) for _ in range(self.streams)]

    def _delays(self, number: int, gap: float) -> list[float]:
        rng = random.Random(number)
        count = max(len(MIX), ARRIVALS_PER_STREAM * self.streams)
        gaps = [rng.expovariate(1) if self.name == "poisson" else 1 for _ in range(count - 1)]
        return [gap * time for time in accumulate(gaps, initial=0)]


def plan(names: list[str], levels: list[int]) -> list[Scenario]:
    """Returns each scenario at every concurrency level, but arrivals only at the highest."""
    return [
        Scenario(name, streams)
        for name in names
        for streams in ([max(levels)] if name in ARRIVALS else levels)
    ]
