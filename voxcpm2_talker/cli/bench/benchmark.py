"""Runs the same scenarios on each target, one target after another."""

import random
import time
from dataclasses import dataclass, replace

import torch
from tqdm import tqdm

from voxcpm2_talker.cli.bench.figures import Figures, summarise
from voxcpm2_talker.cli.bench.jobs import KINDS, Kind, make_job
from voxcpm2_talker.cli.bench.limit import Limit
from voxcpm2_talker.cli.bench.machine import describe
from voxcpm2_talker.cli.bench.report.results import Line, Results
from voxcpm2_talker.cli.bench.scenarios import ARRIVALS, Scenario, User
from voxcpm2_talker.cli.bench.traffic import Target, play
from voxcpm2_talker.errors import TalkerError

PATCH_SECONDS = 0.16  # a nominal value, for the progress bar and to tell a slow target
SLOW_PATCHES = 12  # the default cap on a slow target's generations
WARM_UP = Kind(words=10, patches=3)
ARRIVAL_GAP = 3  # in units of a short request's cost; a mixed one costs about two


@dataclass
class Benchmark:
    scenarios: list[Scenario]
    rounds: int
    max_patches: int | None
    device: torch.device

    def __post_init__(self) -> None:
        self.results = Results(describe(self.device))
        self._gap = 0.0

    def measure(self, target: Target) -> None:
        """Adds a target's lines to `results`. The first target sets lengths and pace for all."""
        scenarios = [s for s in self.scenarios if target.batches or _is_alone(s)]
        warm_up = self._warm_up(target, scenarios)
        if not self.results.lines:
            self._calibrate(target, warm_up)
        if target.workload:
            self.results.limit = self.results.limit or Limit()
            self.results.limit.measure(self.device, target.workload)
        torch.cuda.empty_cache()  # an earlier target's memory must not count as this one's
        for scenario in scenarios:  # one by one, so that Ctrl-C keeps those that are done
            self.results.lines.append(self._line(target, scenario))

    def _warm_up(self, target: Target, scenarios: list[Scenario]) -> Figures:
        """Runs each batch size and a clip, and returns the figures of one request alone.

        A target may compile for each shape when it first sees it.
        """
        clones = any(scenario.name not in ("short", "long", "deep") for scenario in scenarios)
        kinds = [replace(WARM_UP, clip_seconds=1)] if clones else []
        batches = [[kind] for kind in kinds]
        batches += [[WARM_UP] * n for n in sorted({1, *(s.streams for s in scenarios)})[::-1]]
        for batch in tqdm(batches, f"{target.name}: warm-up", leave=False):
            users = [User([make_job(kind, random.Random())]) for kind in batch]
            result = play(target, users, lambda seconds: None)
            if error := next((t.error for t in result.timings if t.error), None):
                raise TalkerError(f"{target.name} failed in the warm-up: {error}")
        return summarise([result])

    def _calibrate(self, target: Target, alone: Figures) -> None:
        """Sets the cap on patches and the gap between arrivals from a target's speed."""
        if self.max_patches is None and alone.gap_p50 > 2 * PATCH_SECONDS:
            self.max_patches = SLOW_PATCHES
        if self.max_patches:
            self.results.notes.append(f"Generations are cut at {self.max_patches} patches.")
        if streams := max((s.streams for s in self.scenarios if s.name in ARRIVALS), default=0):
            rng = random.Random()
            began = time.perf_counter()
            jobs = (make_job(KINDS["short"], rng, self.max_patches) for _ in range(streams))
            play(target, [User([job]) for job in jobs], lambda seconds: None)
            self._gap = ARRIVAL_GAP * (time.perf_counter() - began) / streams
            self.results.notes.append(f"Arrivals are {self._gap:.3g} s apart, on average.")

    def _line(self, target: Target, scenario: Scenario) -> Line:
        groups = [scenario.users(n, self.max_patches, self._gap) for n in range(self.rounds)]
        total = sum(job.patches for users in groups for user in users for job in user.jobs)
        with tqdm(desc=f"{target.name}: {scenario}", total=total, unit=" patches") as bar:
            rounds = [
                play(target, users, lambda s: bar.update(round(s / PATCH_SECONDS)))
                for users in groups
            ]
        errors = [timing.error for each in rounds for timing in each.timings if timing.error]
        figures = None if errors else summarise(rounds)
        share = self._share(target, scenario, figures) if figures else None
        return Line(target.name, scenario.name, scenario.streams, figures, errors, share)

    def _share(self, target: Target, scenario: Scenario, figures: Figures) -> float | None:
        """Returns the throughput as a share of the machine's limit, if that is known."""
        if not (target.workload and self.results.limit and scenario.name in KINDS):
            return None
        limit = self.results.limit.audio_per_second(target.workload, scenario.streams)
        return figures.audio_per_second.median / limit


def _is_alone(scenario: Scenario) -> bool:
    return scenario.streams == 1 and scenario.name in KINDS
