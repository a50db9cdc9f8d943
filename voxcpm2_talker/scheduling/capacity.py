"""How many listeners the engines can keep from running dry."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from voxcpm2_talker.scheduling.batch_slots import max_streams
from voxcpm2_talker.scheduling.costs import DEFAULT_WORK, PATCH_SECONDS, SolverWork, StepCosts
from voxcpm2_talker.scheduling.live_stream import Demand, LiveStream

LISTENERS_SHARE = 0.8  # of an engine's time. The rest is for prefills and the background


@dataclass(frozen=True)
class Capacity:
    costs: StepCosts
    rows: int
    prefill: float = 0  # seconds that streams have lately needed, for each patch of theirs
    replicas: int = 1
    usual: SolverWork = DEFAULT_WORK  # that of the preset

    def has_room(self, present: Sequence[LiveStream], newcomer: LiveStream) -> bool:
        """One that cannot keep up even alone takes only what is left, so it harms nobody."""
        if not self.costs.keeps_up(*newcomer.demand):
            return True
        demands = Counter(live_stream.demand for live_stream in (newcomer, *present))
        counts = {demand: n for demand, n in demands.items() if self.costs.keeps_up(*demand)}
        busiest = math.ceil((total := sum(counts.values())) / self.replicas)
        time = self._time_for({demand: n * busiest / total for demand, n in counts.items()})
        return busiest == 1 or (busiest <= max_streams(self.rows) and time <= LISTENERS_SHARE)

    @property
    def streams(self) -> int:
        """For each replica, at the preset's settings. 0 if it is slower than real time."""
        if not self.costs.keeps_up(self.usual):
            return 0
        seconds = LISTENERS_SHARE * PATCH_SECONDS
        passes = self.costs.of_patches(0, self.usual)
        row = self._of_row(*self.usual)
        in_one_step = (seconds - passes) / row
        in_several = seconds / (passes / self.rows + row)
        return max(1, int(min(in_one_step, in_several, max_streams(self.rows))))

    def _of_row(self, evaluations: int, width: float) -> float:
        return self.costs.of_row(evaluations, width) + self.prefill

    def _time_for(self, live_streams: dict[Demand, float]) -> float:
        """The share of an engine's time, for so many listeners of each kind."""
        patches = {demand: count / demand.patch_seconds for demand, count in live_streams.items()}
        fastest = 1 / min(demand.patch_seconds for demand in live_streams)
        steps = max(fastest, sum(patches.values()) / self.rows)
        batch = SolverWork.of_batch(demand.work for demand in live_streams)
        rows = sum(n * self._of_row(d.work.evaluations, batch.width) for d, n in patches.items())
        return steps * self.costs.of_patches(0, batch) + rows
