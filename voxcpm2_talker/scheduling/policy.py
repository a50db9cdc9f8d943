"""Who runs in the next step: a pure function of deadlines and measured costs.

A step is either the listeners', which others join if those can afford it, or it is left over, and
goes to whoever has waited longest. Nothing here changes any audio.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from voxcpm2_talker.scheduling.costs import PATCH_SECONDS, SolverWork, StepCosts
from voxcpm2_talker.scheduling.job import Job

RESERVE = 1.0  # seconds of audio that every listener should have before others get a step
FAR_AHEAD = 2.0  # with this many, a stream gives up its row
# In quanta: the wait after which the background gets a step if listeners can bear it, and anyway.
TURN, STARVED = 9, 36
LATE = 0.08  # seconds by which one gap may be spread over all listeners, whose players buffer it
MIN_PREFILL = 1 / 6  # of a quantum, beside listeners who have nothing to spare


@dataclass(frozen=True)
class Limits:
    """Of one step."""

    rows: int
    positions: int
    piece: int = 0  # if set, a prompt goes in by so many positions, whatever they cost


@dataclass
class Choice:
    prefills: dict[Job, int] = field(default_factory=dict)  # positions that only fill the cache
    rows: list[Job] = field(default_factory=list)
    evaluations: int | None = None  # the most for any row, if that leaves a patch unfinished
    is_leftover: bool = False

    def positions(self) -> dict[Job, int]:
        return self.prefills | {job: self.prefills.get(job, 0) + 1 for job in self.rows}


@dataclass
class Policy:
    """For one step. `last_turn` is when the background last had one.

    `usual` is the work of a caller who may come next: that of the preset.
    """

    costs: StepCosts
    limits: Limits
    now: float
    last_turn: float
    usual: SolverWork

    def __post_init__(self) -> None:
        self._quantum, self._choice = self.costs.quantum, Choice()
        self._prefill_seconds = 0.0

    def choose(self, jobs: Iterable[Job]) -> Choice:
        live_streams, background, queued = self._sorted(jobs)
        pressed = [job for job in live_streams if job.due < self.now + FAR_AHEAD]
        others = [*background, *live_streams[len(pressed) :], *queued]
        if pressed and not (background and self._has_time_for(background[0], pressed)):
            self._prefill_for(pressed, queued)
            self._serve(pressed, others)
        elif live_streams or self.costs.keeps_up(self.usual):
            self._share([*background, *live_streams, *queued], self._quantum)
        else:
            self._share(others, self._slow_limit(others))
        return self._choice

    def _sorted(self, jobs: Iterable[Job]) -> tuple[list[Job], list[Job], list[Job]]:
        """A stream that cannot keep up would always be late, and must not always come first."""
        live_streams, background, queued = [], [], []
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
        return live_streams, background, queued

    def _has_time_for(self, oldest: Job, pressed: list[Job]) -> bool:
        waited = (self.now - max(oldest.since, self.last_turn)) / self._quantum
        if waited > TURN and self._slack(_playing(pressed)) > 2 * self._quantum:
            return True
        return waited > STARVED or self._slack(pressed) > RESERVE

    def _slack(self, live_streams: list[Job]) -> float:
        """How long they can all wait, and still each get a patch in time."""
        slack, done_at = math.inf, self.now
        for first in range(0, len(live_streams), self.limits.rows):
            batch = live_streams[first : first + self.limits.rows]
            done_at += self._of_whole(batch)
            done_at += sum(job.prefill_seconds(self.costs, job.prefill) for job in batch)
            slack = min(slack, batch[0].due - done_at)
        return slack

    def _of_whole(self, rows: list[Job]) -> float:
        longest = SolverWork(max((job.left for job in rows), default=0))
        width = width_of(rows)
        passes = self.costs.of_patches(0, longest)
        return passes + sum(self.costs.of_row(job.left, width) for job in rows)

    def _prefill_for(self, pressed: list[Job], queued: list[Job]) -> None:
        """A text that has begun may take all the slack, and a newcomer or a later segment half."""
        slack, least = self._slack(_playing(pressed)), MIN_PREFILL * self._quantum
        filling = self._soonest_first(pressed)
        begun = [job for job in filling if not job.is_newcomer]
        self._fill(begun, min(self._quantum, max(least, slack + LATE)), pressed)
        newcomers = [job for job in filling if job.is_newcomer]
        self._fill(newcomers, min(self._quantum, max(least, slack / 2)), pressed)
        if not filling and slack > 0:
            self._fill(queued, min(self._quantum, slack) / 2, pressed)

    def _serve(self, pressed: list[Job], others: list[Job]) -> None:
        """Others may take half of the slack, so that a listener's lead goes on growing."""
        # Those who are well ahead need not slow one that waits for its first patch.
        horizon = self.now + (FAR_AHEAD if pressed[0].is_playing else RESERVE)
        ready = self._ready(job for job in pressed if job.due < horizon or job is pressed[0])
        self._choice.rows = self._in_time(ready[: self._room()])
        seconds = self._prefill_seconds + self._of_whole(self._choice.rows)
        self._join(others, min(self._quantum - seconds, self._slack(pressed) / 2))

    def _in_time(self, rows: list[Job]) -> list[Job]:
        """Leaves for the next step those who can wait, if they would make another late."""
        due = next((job.due for job in rows if not job.is_newcomer), math.inf)
        end = self.now + self._prefill_seconds + self._of_whole(rows)
        width = width_of(rows)
        while rows and end > due and rows[-1].due > end + 2 * PATCH_SECONDS:
            end -= self.costs.of_row(rows.pop().left, width)
        return rows

    def _soonest_first(self, live_streams: list[Job]) -> list[Job]:
        """A short prompt may pass a long one, but only for as long as that one would take."""
        filling = (job for job in live_streams if job.prefill)
        return sorted(filling, key=lambda j: j.due + j.prefill_seconds(self.costs, j.prefill))

    def _join(self, others: list[Job], seconds: float) -> None:
        rows = self._choice.rows
        longest = max((job.left for job in rows), default=0)
        width = width_of(rows)
        for job in self._ready(others)[: self._room() - len(rows)] if rows else ():
            if job.work.width > width:  # then every row pays for its branches
                cost = self._of_whole([*rows, job]) - self._of_whole(rows)
            else:
                more_passes = max(0, job.left - longest) * self.costs.solver
                cost = self.costs.of_row(job.left, width) + more_passes
            if cost <= seconds:
                rows.append(job)
                seconds -= cost
                longest = max(longest, job.left)
                width = max(width, job.work.width)

    def _slow_limit(self, jobs: list[Job]) -> float:
        """Where nobody can be kept from running dry, other work may double a step of streams."""
        playing = sum(job.is_stream and job.is_playing for job in jobs)
        rows = min(len(jobs), self.limits.rows)
        return 2 * self.costs.of_patches(rows, self.usual) if playing else math.inf

    def _share(self, jobs: list[Job], seconds: float) -> None:
        """A batch that would take too long keeps its width, and has its solve spread instead."""
        self._choice.is_leftover = True
        ready = self._ready(jobs)
        if not (rows := [job for job in ready if job.is_paused]):
            self._fill(jobs, seconds / 2 if ready else seconds * 2 / 3, ready)
            rows = self._ready(jobs)
        self._choice.rows = rows[: min(self._room(), self._widest(seconds))]
        if self._choice.rows:
            self._choice.evaluations = self._slice(seconds - self._prefill_seconds)

    def _widest(self, seconds: float) -> int:
        """The most rows for which the first and the last slice of a patch fit."""
        costs = self.costs
        ends = (costs.lms, costs.lm_row), (costs.vae, costs.vae_row)
        left = seconds - costs.step - costs.solver
        most = min((left - once) / (each + costs.solver_row) for once, each in ends)
        return int(max(1, min(most, self.limits.rows)))

    def _slice(self, seconds: float) -> int | None:
        costs, rows = self.costs, self._choice.rows
        if self._of_whole(rows) <= seconds:
            return None
        seconds -= costs.step + (0 if all(j.is_paused for j in rows) else costs.of_lms(len(rows)))
        each, counts = costs.of_evaluation(len(rows), width_of(rows)), [job.left for job in rows]
        with_vae = (seconds - costs.of_vae(len(rows))) // each
        without = min(seconds // each, min(counts) - 1)
        count = int(max(1, with_vae, without))
        return count if count < max(counts) else None

    def _fill(self, jobs: list[Job], seconds: float, company: list[Job]) -> None:
        """Gives out prefill, in order. The first gets a position even if that is too much."""
        prefills = self._choice.prefills
        room = self.limits.positions - min(self.limits.rows, len(self._ready(company)))
        room -= sum(prefills.values())
        for job in (job for job in jobs if job.prefill):
            afforded = job.prefill_within(self.costs, seconds - self._prefill_seconds)
            count = min(job.prefill, room, self.limits.piece or afforded or int(not prefills))
            if count <= 0:
                return
            prefills[job], room = count, room - count - (count == job.prefill)  # and for its row
            self._prefill_seconds += job.prefill_seconds(self.costs, count)

    def _ready(self, jobs: Iterable[Job]) -> list[Job]:
        """Those that can have a decode row, after this step's prefill."""
        prefills, piece = self._choice.prefills, self.limits.piece or math.inf
        return [job for job in jobs if job.prefill == prefills.get(job, 0) < piece]

    def _room(self) -> int:
        return min(self.limits.rows, self.limits.positions - sum(self._choice.prefills.values()))


def width_of(rows: Iterable[Job]) -> float:
    """Returns the width that each row of this batch pays for, as `SolverWork.of_batch` does."""
    return max((job.work.width for job in rows), default=0)


def _playing(live_streams: list[Job]) -> list[Job]:
    return [job for job in live_streams if job.is_playing and not job.prefill]
