"""One generation, as the policy sees it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from voxcpm2_talker.scheduling.costs import SolverWork, StepCosts
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.playback import Playback


class Job:
    def __init__(
        self,
        req_id: str,
        is_audio: Iterable[bool],
        work: SolverWork,
        deadline: Deadline | None,
        now: float,
        caller: str = "",
    ) -> None:
        self.req_id = req_id
        self.caller = caller
        self.deadline = deadline
        self.arrival = self.since = now  # `since` moves on with each patch
        self._clips = list(accumulate(is_audio, initial=0))
        self.length = len(self._clips) - 1
        self.computed = 0
        self.work = work  # for each patch
        self.left = work.evaluations  # evaluations left in the current patch
        self.is_paused = False  # in the middle of a patch's solve
        self.has_batch_slot = self.was_evicted = False
        self.is_queued = False  # its live stream plays another job first
        self.seconds = 0.0  # of its audio, and that of ended jobs that play just before it
        self.playback = Playback()
        self.playback.runs_out_at = now + (deadline.lead if deadline else 0)

    @property
    def due(self) -> float:
        return self.playback.runs_out_at

    @property
    def is_stream(self) -> bool:
        """Whether a client plays this job's audio next."""
        return self.deadline is not None and not self.is_queued

    @property
    def is_new_stream(self) -> bool:
        """Whether its live stream has had no audio yet, so that a wait is not an underrun."""
        return not self.is_playing and not (self.deadline and self.deadline.order)

    @property
    def is_playing(self) -> bool:
        return self.length >= len(self._clips)

    @property
    def prefill(self) -> int:
        """The positions that must be in the cache before it can have a decode row."""
        return self.length - 1 - self.computed

    def clips_in(self, positions: range) -> int:
        """Counts the audio positions among these.

        Generated patches count, since a recompute takes them through the local encoder too.
        """
        return self._clips_before(positions.stop) - self._clips_before(positions.start)

    def _clips_before(self, position: int) -> int:
        in_prompt = min(position, len(self._clips) - 1)
        return self._clips[in_prompt] + position - in_prompt

    def prefill_seconds(self, costs: StepCosts, count: int) -> float:
        if not count:
            return 0
        return costs.of_prefill(count, self.clips_in(range(self.computed, self.computed + count)))

    def prefill_within(self, costs: StepCosts, seconds: float) -> int:
        """Returns how many of its prefill positions can be computed in `seconds`."""
        counts = range(1, self.prefill + 1)
        return bisect_right(counts, seconds, key=lambda count: self.prefill_seconds(costs, count))

    def pause(self, evaluations: int) -> None:
        """Records a partly solved patch, whose position will be scheduled again."""
        self.is_paused = True
        self.left = max(1, self.left - evaluations)
        self.computed = self.length - 1

    def add_patch(self, now: float) -> None:
        if self.deadline:
            self.seconds += self.deadline.patch_seconds
            self.playback.add(self.deadline.patch_seconds, now)
        self.length += 1
        self.is_paused = False
        self.left = self.work.evaluations
        self.since = now


def alternate_callers(jobs: Iterable[Job], served: Iterable[Job] = ()) -> list[Job]:
    """Orders jobs so that each caller's first comes before anyone's second, and so on.

    A caller's jobs among `served` count as its first. Ties keep their order.
    """
    counts = Counter(job.caller for job in served)
    ranks = {}
    for job in jobs:
        ranks[job] = counts[job.caller]
        counts[job.caller] += 1
    return sorted(ranks, key=ranks.__getitem__)
