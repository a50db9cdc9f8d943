"""How many listeners the engines can keep from running dry."""

from collections.abc import Sequence
from dataclasses import dataclass

from voxcpm2_talker.scheduling.costs import PATCH_SECONDS, USUAL_EVALUATIONS, StepCosts
from voxcpm2_talker.scheduling.listener import Listener
from voxcpm2_talker.scheduling.seats import most_streams

LISTENERS_SHARE = 0.8  # of an engine's time. The rest is for prefills and the background


@dataclass(frozen=True)
class Capacity:
    costs: StepCosts
    rows: int
    prefill: float = 0  # seconds that streams have lately needed, for each patch of theirs
    replicas: int = 1

    def has_room(self, present: Sequence[Listener], newcomer: Listener) -> bool:
        """One that cannot keep up even alone takes only what is left, so it harms nobody."""
        if not self._keeps_up(newcomer):
            return True
        everyone = [newcomer, *filter(self._keeps_up, present)]
        busiest = everyone[:: self.replicas]
        if len(busiest) > most_streams(self.rows):
            return False
        return len(busiest) == 1 or self._share_of(busiest) <= LISTENERS_SHARE

    @property
    def streams(self) -> int:
        """For each replica, at the usual settings. 0 if it is slower than real time."""
        if not self.costs.keeps_up(USUAL_EVALUATIONS):
            return 0
        seconds, costs = LISTENERS_SHARE * PATCH_SECONDS, self.costs
        row = self._of_row(USUAL_EVALUATIONS)
        in_one_step = (seconds - costs.of_patches(0)) / row
        in_several = seconds / (costs.of_patches(0) / self.rows + row)
        return max(1, int(min(in_one_step, in_several, most_streams(self.rows))))

    def _of_row(self, evaluations: int) -> float:
        return self.costs.of_row(evaluations) + self.prefill

    def _keeps_up(self, listener: Listener) -> bool:
        return self.costs.keeps_up(listener.evaluations, listener.patch_seconds)

    def _share_of(self, listeners: Sequence[Listener]) -> float:
        rates = [1 / listener.patch_seconds for listener in listeners]  # patches a second
        steps = max(*rates, sum(rates) / self.rows)
        passes = self.costs.of_patches(0, max(listener.evaluations for listener in listeners))
        rows = sum(self._of_row(each.evaluations) / each.patch_seconds for each in listeners)
        return steps * passes + rows
