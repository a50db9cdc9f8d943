"""An engine's scheduling state: its jobs, their playback clocks, and its measured costs."""

import math
from bisect import insort
from collections.abc import Callable, Iterable, Mapping

from voxcpm2_talker.scheduling.capacity import Capacity
from voxcpm2_talker.scheduling.costs import CostMeter, SolverWork, StepCosts
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.job import Job
from voxcpm2_talker.scheduling.policy import Choice, Limits, Policy, width_of
from voxcpm2_talker.step.plan import Span, StepResult

Clock = Callable[[], float]

RECENT_PATCHES = 300


class DeadlineScheduler:
    """Chooses each step's jobs by deadline. Call `choose` before a step, and `record` after it."""

    def __init__(self, costs: StepCosts, clock: Clock, usual: SolverWork) -> None:
        self._usual = usual
        self.jobs: dict[str, Job] = {}
        self.meter = CostMeter(costs)
        self._clock = clock
        self._playlists: dict[str, list[tuple[int, Job]]] = {}  # by live stream
        self._choice = Choice()
        self._last_background = -math.inf
        self._began: float | None = None
        self._prefill = 0.0
        self._max_rows = 1

    def add(
        self,
        req_id: str,
        is_audio: Iterable[bool],
        work: SolverWork,
        deadline: Deadline | None,
        caller: str = "",
    ) -> Job:
        job = self.jobs[req_id] = Job(req_id, is_audio, work, deadline, self._clock(), caller)
        if deadline:
            playlist = self._playlists.setdefault(deadline.live_stream, [])
            insort(playlist, (deadline.order, job), key=lambda entry: entry[0])
            for _, later in playlist[1:]:
                later.is_queued = True
        return job

    def remove(self, req_id: str, is_whole: bool = False) -> None:
        """Removes a job, and passes its playback clock to its live stream's next job.

        Unless `is_whole`, its audio may never be played, so a queued job's is not counted.
        """
        if (job := self.jobs.pop(req_id, None)) and job.deadline:
            playlist = self._playlists[job.deadline.live_stream]
            index = playlist.index((job.deadline.order, job))
            del playlist[index]
            if index < len(playlist):
                _pass_playback(job, playlist[index][1], is_whole)
            elif not playlist:
                del self._playlists[job.deadline.live_stream]
        if not self.jobs:
            self._began = None

    def choose(self, jobs: Iterable[Job], limits: Limits) -> Choice:
        now = self._clock()
        self._max_rows = limits.rows
        self._began = now if self._began is None else self._began
        policy = Policy(self.meter.costs, limits, now, self._last_background, self._usual)
        self._choice = policy.choose(jobs)
        return self._choice

    def record(self, spans: Mapping[str, Span], results: Mapping[str, StepResult]) -> None:
        """Updates the jobs and the costs from a finished step.

        The step is timed from the end of the one before, so that the engine's own work counts.
        """
        now = self._clock()
        jobs = {i: self.jobs[i] for i in spans if i in self.jobs}
        if spans and len(jobs) == len(spans) and self._began is not None:
            self.meter.learn(self._counts(spans), now - self._began, self._is_wide(spans))
        self._began = now if self.jobs else None
        if self._choice.is_leftover:
            self._last_background = now
        for req_id, job in jobs.items():
            self._advance(job, spans[req_id], results.get(req_id, StepResult()), now)

    def capacity(self, rows: int) -> Capacity:
        return Capacity(self.meter.costs, rows, self._prefill, usual=self._usual)

    def _advance(self, job: Job, span: Span, result: StepResult, now: float) -> None:
        if job.deadline:
            job.computed = span.positions.start
            prefill = job.prefill_seconds(self.meter.costs, len(span.positions) - span.generates)
            self._prefill += (prefill - self._prefill * (result.audio is not None)) / RECENT_PATCHES
        job.computed = span.positions.stop
        if result.audio is not None:
            job.add_patch(now)
        elif span.generates:
            job.pause(self._choice.evaluations or 0)
        if result.finish_reason:
            self.remove(job.req_id, is_whole=result.finish_reason == "stop")

    def _is_wide(self, spans: Mapping[str, Span]) -> bool:
        """Returns whether the step had at least half the rows of a full load of live streams."""
        full = min(self._max_rows, self.capacity(self._max_rows).streams)
        return 2 * sum(span.generates for span in spans.values()) >= full

    def _counts(self, spans: Mapping[str, Span]) -> StepCosts:
        rows = [self.jobs[req_id] for req_id, span in spans.items() if span.generates]
        filled = {i: s.positions[: len(s.positions) - s.generates] for i, s in spans.items()}
        positions = sum(map(len, filled.values()))
        clips = sum(self.jobs[req_id].clips_in(each) for req_id, each in filled.items() if each)
        max_evaluations = self._choice.evaluations or math.inf
        solves = [min(job.left, max_evaluations) for job in rows]
        lms = bool(positions) or not all(job.is_paused for job in rows)
        vae = any(job.left <= max_evaluations for job in rows)
        solver = max(solves, default=0), sum(solves) * width_of(rows)
        passes = lms, lms * len(rows), *solver, vae, vae * len(rows)
        return StepCosts(1, *passes, positions - clips, clips)


def _pass_playback(ended: Job, following: Job, is_whole: bool) -> None:
    if ended.is_queued:
        following.seconds += ended.seconds * is_whole
    else:
        following.is_queued = False
        following.playback.runs_out_at = max(following.due, ended.due + following.seconds)
