"""Takes targets through the same scenarios, one target after another."""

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
from voxcpm2_talker.cli.bench.scenarios import ARRIVALS, Client, Scenario
from voxcpm2_talker.cli.bench.traffic import Target, play
from voxcpm2_talker.errors import TalkerError

PATCH_SECONDS = 0.16  # for the progress bar alone
SLOW_PATCHES = 12
WARM_UP = Kind(words=10, patches=3)
ARRIVAL_GAP = 3  # in units of a short request's cost; a mixed one costs about two


@dataclass
class Benchmark:
    scenarios: list[Scenario]
    rounds: int
    most_patches: int | None
    device: torch.device

    def __post_init__(self) -> None:
        self.results = Results(describe(self.device))
        self._gap = 0.0

    def measure(self, target: Target) -> None:
        """The first target sets the takes' length and the arrivals' pace for all."""
        scenarios = [s for s in self.scenarios if target.batches or _is_alone(s)]
        warm_up = self._warm_up(target, scenarios)
        if not self.results.lines:
            self._calibrate(target, warm_up)
        if target.workload:
            self.results.limit = self.results.limit or Limit()
            self.results.limit.measure(self.device, target.workload)
        torch.cuda.empty_cache()  # or an earlier target's memory would count as this one's
        for scenario in scenarios:  # one by one, so that Ctrl-C keeps those that are done
            self.results.lines.append(self._line(target, scenario))

    def _warm_up(self, target: Target, scenarios: list[Scenario]) -> Figures:
        """Each batch size and a clip, since a peer may compile on first sight. Gives one alone."""
        clones = any(scenario.name not in ("short", "long", "deep") for scenario in scenarios)
        kinds = [replace(WARM_UP, clip_seconds=1)] if clones else []
        batches = [[kind] for kind in kinds]
        batches += [[WARM_UP] * n for n in sorted({1, *(s.streams for s in scenarios)})[::-1]]
        for batch in tqdm(batches, f"{target.name}: warm-up", leave=False):
            clients = [Client([make_job(kind, random.Random())]) for kind in batch]
            result = play(target, clients, lambda seconds: None)
            if error := next((t.error for t in result.timings if t.error), None):
                raise TalkerError(f"{target.name} failed in the warm-up: {error}")
        return summarise([result])

    def _calibrate(self, target: Target, alone: Figures) -> None:
        if self.most_patches is None and alone.gap_p50 > 2 * PATCH_SECONDS:
            self.most_patches = SLOW_PATCHES
        if self.most_patches:
            self.results.notes.append(f"Takes are cut at {self.most_patches} patches.")
        if streams := max((s.streams for s in self.scenarios if s.name in ARRIVALS), default=0):
            rng, began = random.Random(), time.perf_counter()
            jobs = (make_job(KINDS["short"], rng, self.most_patches) for _ in range(streams))
            play(target, [Client([job]) for job in jobs], lambda seconds: None)
            self._gap = ARRIVAL_GAP * (time.perf_counter() - began) / streams
            self.results.notes.append(f"Arrivals are {self._gap:.3g} s apart, on average.")

    def _line(self, target: Target, scenario: Scenario) -> Line:
        casts = [scenario.clients(n, self.most_patches, self._gap) for n in range(self.rounds)]
        total = sum(job.patches for cast in casts for client in cast for job in client.jobs)
        with tqdm(desc=f"{target.name}: {scenario}", total=total, unit=" patches") as bar:
            rounds = [
                play(target, cast, lambda s: bar.update(round(s / PATCH_SECONDS))) for cast in casts
            ]
        errors = [timing.error for each in rounds for timing in each.timings if timing.error]
        figures = None if errors else summarise(rounds)
        share = self._share(target, scenario, figures) if figures else None
        return Line(target.name, scenario.name, scenario.streams, figures, errors, share)

    def _share(self, target: Target, scenario: Scenario, figures: Figures) -> float | None:
        if not (target.workload and self.results.limit and scenario.name in KINDS):
            return None
        most = self.results.limit.audio_per_second(target.workload, scenario.streams)
        return figures.audio_per_second.median / most


def _is_alone(scenario: Scenario) -> bool:
    return scenario.streams == 1 and scenario.name in KINDS
