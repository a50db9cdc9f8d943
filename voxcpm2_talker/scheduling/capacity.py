"""Estimates how many live streams the engines can serve without an underrun."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from voxcpm2_talker.scheduling.batch_slots import max_streams
from voxcpm2_talker.scheduling.costs import DEFAULT_WORK, PATCH_SECONDS, SolverWork, StepCosts
from voxcpm2_talker.scheduling.live_stream import Demand, LiveStream

LIVE_STREAM_SHARE = 0.8  # of an engine's time; the rest is for prefills and background jobs


@dataclass(frozen=True)
class Capacity:
    costs: StepCosts
    rows: int
    prefill: float = 0  # recent prefill seconds of live streams, for each patch that they made
    replicas: int = 1
    usual: SolverWork = DEFAULT_WORK  # the preset's solver work

    def has_room(self, present: Sequence[LiveStream], new_stream: LiveStream) -> bool:
        """Returns whether one more live stream fits beside those present.

        A stream that cannot keep up even alone always fits, since it gets only leftover time.
        """
        if not self.costs.keeps_up(*new_stream.demand):
            return True
        demands = Counter(live_stream.demand for live_stream in (new_stream, *present))
        counts = {demand: n for demand, n in demands.items() if self.costs.keeps_up(*demand)}
        total = sum(counts.values())
        busiest = math.ceil(total / self.replicas)
        time = self._time_for({demand: n * busiest / total for demand, n in counts.items()})
        return busiest == 1 or (busiest <= max_streams(self.rows) and time <= LIVE_STREAM_SHARE)

    @property
    def streams(self) -> int:
        """The live streams that one replica can serve at the preset. 0 if slower than real time."""
        if not self.costs.keeps_up(self.usual):
            return 0
        seconds = LIVE_STREAM_SHARE * PATCH_SECONDS
        passes = self.costs.of_patches(0, self.usual)
        row = self._of_row(*self.usual)
        in_one_step = (seconds - passes) / row
        in_several = seconds / (passes / self.rows + row)
        return max(1, int(min(in_one_step, in_several, max_streams(self.rows))))

    def _of_row(self, evaluations: int, width: float) -> float:
        return self.costs.of_row(evaluations, width) + self.prefill

    def _time_for(self, live_streams: dict[Demand, float]) -> float:
        """Returns the share of an engine's time that so many streams of each demand take."""
        patches = {demand: count / demand.patch_seconds for demand, count in live_streams.items()}
        fastest = 1 / min(demand.patch_seconds for demand in live_streams)
        steps = max(fastest, sum(patches.values()) / self.rows)
        batch = SolverWork.of_batch(demand.work for demand in live_streams)
        rows = sum(n * self._of_row(d.work.evaluations, batch.width) for d, n in patches.items())
        return steps * self.costs.of_patches(0, batch) + rows
