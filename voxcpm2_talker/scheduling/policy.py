"""Chooses the jobs of the next step, as a pure function of deadlines and measured costs.

A step either serves the urgent live streams, and other jobs join it if those have slack, or it is
left over and goes to the jobs that have waited longest. Nothing here changes any audio.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from voxcpm2_talker.scheduling.costs import PATCH_SECONDS, SolverWork, StepCosts
from voxcpm2_talker.scheduling.job import Job, alternate_callers

RESERVE = 1.0  # seconds of audio that every live stream should have before other jobs get a step
FAR_AHEAD = 2.0  # seconds of buffered audio at which a live stream gives up its row
# The waits, in quanta, after which background jobs get a step: the first if the live streams have
# slack, and the second in any case.
BACKGROUND_WAIT, STARVED = 9, 36
# Seconds of one delay that may be spread over all live streams, whose players buffer it.
LATE = 0.08
MIN_PREFILL = 1 / 6  # of a quantum, beside live streams that have no slack


@dataclass(frozen=True)
class Limits:
    """The limits of one step."""

    rows: int
    positions: int
    chunk_size: int = 0  # if set, prompts are prefilled in chunks of this size, whatever they cost


@dataclass
class Choice:
    """The work of one step."""

    prefills: dict[Job, int] = field(default_factory=dict)  # positions that only fill the cache
    rows: list[Job] = field(default_factory=list)
    evaluations: int | None = None  # the most for any row, if that leaves a patch unfinished
    is_leftover: bool = False

    def positions(self) -> dict[Job, int]:
        return self.prefills | {job: self.prefills.get(job, 0) + 1 for job in self.rows}


@dataclass
class Policy:
    """Makes one step's `Choice`.

    `last_background` is when background jobs last had a step. `usual` is the preset's solver work,
    which the next request is likely to ask for.
    """

    costs: StepCosts
    limits: Limits
    now: float
    last_background: float
    usual: SolverWork

    def __post_init__(self) -> None:
        self._quantum = self.costs.quantum
        self._choice = Choice()
        self._prefill_seconds = 0.0

    def choose(self, jobs: Iterable[Job]) -> Choice:
        live_streams, background, queued = self._sorted(jobs)
        urgent = [job for job in live_streams if job.due < self.now + FAR_AHEAD]
        others = [*background, *live_streams[len(urgent) :], *queued]
        if urgent and not (background and self._is_background_due(background[0], urgent)):
            self._prefill_for(urgent, queued)
            self._serve(urgent, others)
        elif live_streams or self.costs.keeps_up(self.usual):
            self._share([*background, *live_streams, *queued], self._quantum)
        else:
            self._share(others, self._slow_limit(others))
        return self._choice

    def _sorted(self, jobs: Iterable[Job]) -> tuple[list[Job], list[Job], list[Job]]:
        """Splits the jobs into live streams by deadline, background jobs by age, and queued jobs.

        A stream that cannot keep up counts as background, or it would always be late and first.
        Callers alternate among the background jobs, so that each has its share of a step's rows.
        """
        live_streams = []
        background = []
        queued = []
        keeps_up = cache(self.costs.keeps_up)
        for job in jobs:
            if job.is_queued:
                queued.append(job)
            elif job.deadline and keeps_up(job.work, job.deadline.patch_seconds):
                live_streams.append(job)
            else:
                background.append(job)
        live_streams.sort(key=lambda job: job.due)
        background.sort(key=lambda job: job.since)
        return live_streams, alternate_callers(background), queued

    def _is_background_due(self, oldest: Job, urgent: list[Job]) -> bool:
        waited = (self.now - max(oldest.since, self.last_background)) / self._quantum
        if waited > BACKGROUND_WAIT and self._slack(_playing(urgent)) > 2 * self._quantum:
            return True
        return waited > STARVED or self._slack(urgent) > RESERVE

    def _slack(self, live_streams: list[Job]) -> float:
        """Returns how long these streams can all wait, and still each get a patch in time."""
        slack = math.inf
        done_at = self.now
        for first in range(0, len(live_streams), self.limits.rows):
            batch = live_streams[first : first + self.limits.rows]
            done_at += self._seconds_for(batch)
            done_at += sum(job.prefill_seconds(self.costs, job.prefill) for job in batch)
            slack = min(slack, batch[0].due - done_at)
        return slack

    def _seconds_for(self, rows: list[Job]) -> float:
        """Returns the seconds of a step that finishes these rows' patches."""
        longest = SolverWork(max((job.left for job in rows), default=0))
        width = width_of(rows)
        passes = self.costs.of_patches(0, longest)
        return passes + sum(self.costs.of_row(job.left, width) for job in rows)

    def _prefill_for(self, urgent: list[Job], queued: list[Job]) -> None:
        """Schedules prefills within the live streams' slack.

        A stream that has begun may take all of it, and a new stream or a queued segment half.
        """
        slack = self._slack(_playing(urgent))
        min_seconds = MIN_PREFILL * self._quantum
        filling = self._soonest_first(urgent)
        begun = [job for job in filling if not job.is_new_stream]
        self._fill(begun, min(self._quantum, max(min_seconds, slack + LATE)), urgent)
        new_streams = [job for job in filling if job.is_new_stream]
        self._fill(new_streams, min(self._quantum, max(min_seconds, slack / 2)), urgent)
        if not filling and slack > 0:
            self._fill(queued, min(self._quantum, slack) / 2, urgent)

    def _serve(self, urgent: list[Job], others: list[Job]) -> None:
        """Gives rows to the urgent streams, and then to other jobs.

        The others may take half of the slack, so that the streams' buffers keep growing.
        """
        # Streams that are well ahead need not slow one that waits for its first patch.
        horizon = self.now + (FAR_AHEAD if urgent[0].is_playing else RESERVE)
        ready = self._ready(job for job in urgent if job.due < horizon or job is urgent[0])
        self._choice.rows = self._in_time(ready[: self._room()])
        seconds = self._prefill_seconds + self._seconds_for(self._choice.rows)
        self._join(others, min(self._quantum - seconds, self._slack(urgent) / 2))

    def _in_time(self, rows: list[Job]) -> list[Job]:
        """Drops the rows that can wait for the next step, if they would make another row late."""
        due = next((job.due for job in rows if not job.is_new_stream), math.inf)
        end = self.now + self._prefill_seconds + self._seconds_for(rows)
        width = width_of(rows)
        while rows and end > due and rows[-1].due > end + 2 * PATCH_SECONDS:
            end -= self.costs.of_row(rows.pop().left, width)
        return rows

    def _soonest_first(self, live_streams: list[Job]) -> list[Job]:
        """Orders the streams that need a prefill by their deadline plus its duration.

        A short prompt may thus overtake a long one, but only for as long as that one would take.
        """
        filling = (job for job in live_streams if job.prefill)
        return sorted(filling, key=lambda j: j.due + j.prefill_seconds(self.costs, j.prefill))

    def _join(self, others: list[Job], seconds: float) -> None:
        """Adds rows for other jobs, as long as they cost at most `seconds` together."""
        rows = self._choice.rows
        longest = max((job.left for job in rows), default=0)
        width = width_of(rows)
        for job in self._ready(others)[: self._room() - len(rows)] if rows else ():
            if job.work.width > width:  # then every row pays for its branches
                cost = self._seconds_for([*rows, job]) - self._seconds_for(rows)
            else:
                more_passes = max(0, job.left - longest) * self.costs.solver
                cost = self.costs.of_row(job.left, width) + more_passes
            if cost <= seconds:
                rows.append(job)
                seconds -= cost
                longest = max(longest, job.left)
                width = max(width, job.work.width)

    def _slow_limit(self, jobs: list[Job]) -> float:
        """Returns a step's time limit on an engine that is slower than real time.

        Other work may double a step of playing streams, and has no limit without them.
        """
        playing = sum(job.is_stream and job.is_playing for job in jobs)
        rows = min(len(jobs), self.limits.rows)
        return 2 * self.costs.of_patches(rows, self.usual) if playing else math.inf

    def _share(self, jobs: list[Job], seconds: float) -> None:
        """Fills a leftover step of about `seconds`.

        A batch that would take longer keeps its rows, and has its solve spread over several steps.
        """
        self._choice.is_leftover = True
        ready = self._ready(jobs)
        rows = [job for job in ready if job.is_paused]
        if not rows:
            self._fill(jobs, seconds / 2 if ready else seconds * 2 / 3, ready)
            rows = self._ready(jobs)
        self._choice.rows = rows[: min(self._room(), self._max_rows_within(seconds))]
        if self._choice.rows:
            self._choice.evaluations = self._evaluations_within(seconds - self._prefill_seconds)

    def _max_rows_within(self, seconds: float) -> int:
        """Returns the most rows for which a patch's first and last step both fit in `seconds`."""
        costs = self.costs
        ends = (costs.lms, costs.lm_row), (costs.vae, costs.vae_row)
        left = seconds - costs.step - costs.solver
        max_rows = min((left - once) / (each + costs.solver_row) for once, each in ends)
        return int(max(1, min(max_rows, self.limits.rows)))

    def _evaluations_within(self, seconds: float) -> int | None:
        """Returns the solver evaluations that fit in `seconds`, or None if all of them do."""
        costs = self.costs
        rows = self._choice.rows
        if self._seconds_for(rows) <= seconds:
            return None
        seconds -= costs.step + (0 if all(j.is_paused for j in rows) else costs.of_lms(len(rows)))
        each = costs.of_evaluation(len(rows), width_of(rows))
        counts = [job.left for job in rows]
        with_vae = (seconds - costs.of_vae(len(rows))) // each
        without = min(seconds // each, min(counts) - 1)
        count = int(max(1, with_vae, without))
        return count if count < max(counts) else None

    def _fill(self, jobs: list[Job], seconds: float, decoding: list[Job]) -> None:
        """Schedules prefill positions in order. The first job gets one even if it costs more."""
        prefills = self._choice.prefills
        room = self.limits.positions - min(self.limits.rows, len(self._ready(decoding)))
        room -= sum(prefills.values())
        for job in (job for job in jobs if job.prefill):
            afforded = job.prefill_within(self.costs, seconds - self._prefill_seconds)
            count = min(job.prefill, room, self.limits.chunk_size or afforded or int(not prefills))
            if count <= 0:
                return
            prefills[job] = count
            room -= count + (count == job.prefill)  # a finished prefill needs its decode row too
            self._prefill_seconds += job.prefill_seconds(self.costs, count)

    def _ready(self, jobs: Iterable[Job]) -> list[Job]:
        """Returns the jobs that can have a decode row after this step's prefill."""
        prefills = self._choice.prefills
        chunk_size = self.limits.chunk_size or math.inf
        return [job for job in jobs if job.prefill == prefills.get(job, 0) < chunk_size]

    def _room(self) -> int:
        return min(self.limits.rows, self.limits.positions - sum(self._choice.prefills.values()))


def width_of(rows: Iterable[Job]) -> float:
    """Returns the width that each row of this batch pays for, as `SolverWork.of_batch` does."""
    return max((job.work.width for job in rows), default=0)


def _playing(live_streams: list[Job]) -> list[Job]:
    return [job for job in live_streams if job.is_playing and not job.prefill]
