"""The embedded engine's scheduler: KV blocks and spans for what the policy chooses.

It reserves all of a request's blocks at once, so it preempts only to make room for a stream.
"""

import math
import time

from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.scheduling.batch_slots import assign_batch_slots
from voxcpm2_talker.scheduling.costs import DEFAULT_WORK, UNMEASURED, SolverWork, StepCosts
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.deadline_scheduler import Clock, DeadlineScheduler
from voxcpm2_talker.scheduling.job import Job
from voxcpm2_talker.scheduling.policy import Limits
from voxcpm2_talker.step.plan import Prompt, Span, StepPlan, StepResult

PREFILL_BUDGET = 512  # positions a step, at most


class Scheduler:
    def __init__(
        self,
        cache: CacheShape,
        rows: int,
        costs: StepCosts = UNMEASURED,
        clock: Clock = time.monotonic,
        usual: SolverWork = DEFAULT_WORK,
    ) -> None:
        self.deadline_scheduler = DeadlineScheduler(costs, clock, usual)
        self.preemptions = 0
        self._cache = cache
        self._limits = Limits(rows, rows + PREFILL_BUDGET)
        self._free = list(range(cache.num_blocks))
        self._needed: dict[str, int] = {}
        self._blocks: dict[str, list[int]] = {}
        self._unsent_prompts: dict[str, Prompt] = {}
        self._finished: set[str] = set()
        self._spans: dict[str, Span] = {}

    @property
    def has_work(self) -> bool:
        """Whether another step is needed, if only to tell the talker of finished requests."""
        return bool(self._needed or self._finished)

    @property
    def blocks_in_use(self) -> int:
        return self._cache.num_blocks - len(self._free)

    def add(self, req_id: str, prompt: Prompt, deadline: Deadline | None = None) -> None:
        work = SolverWork.of(prompt.solver_settings())
        self.deadline_scheduler.add(req_id, prompt.is_audio.tolist(), work, deadline, prompt.caller)
        longest = len(prompt) + prompt.max_patches
        self._needed[req_id] = math.ceil(longest / self._cache.block_size)
        self._unsent_prompts[req_id] = prompt

    def finish(self, req_id: str) -> None:
        self.deadline_scheduler.remove(req_id)
        self._free[:0] = self._blocks.pop(req_id, ())
        if self._needed.pop(req_id, None) and self._unsent_prompts.pop(req_id, None) is None:
            self._finished.add(req_id)

    def plan(self) -> StepPlan:
        finished, self._finished = self._finished, set()
        self._assign_slots()
        running = (job for job in self.deadline_scheduler.jobs.values() if job.has_batch_slot)
        choice = self.deadline_scheduler.choose(running, self._limits)
        self._spans = {job.req_id: self._span(job, n) for job, n in choice.positions().items()}
        new = {i: self._unsent_prompts.pop(i) for i in self._spans if i in self._unsent_prompts}
        return StepPlan(finished, new, self._spans, choice.evaluations)

    def update(self, results: dict[str, StepResult]) -> None:
        self.deadline_scheduler.record(self._spans, results)
        for req_id, result in results.items():
            if result.finish_reason:
                self.finish(req_id)

    def _span(self, job: Job, count: int) -> Span:
        end = job.computed + count
        return Span(range(job.computed, end), self._blocks[job.req_id], end == job.length)

    def _assign_slots(self) -> None:
        jobs = self.deadline_scheduler.jobs.values()
        needed = self._needed
        slots = assign_batch_slots(
            jobs, self._limits.rows, len(self._free), lambda job: needed[job.req_id]
        )
        for job in slots.evicted:
            self._free[:0] = self._blocks.pop(job.req_id)
            job.has_batch_slot = False
            job.was_evicted = True
            job.computed = 0
            self.preemptions += 1
        for job in slots.admitted:
            job.has_batch_slot = True
            self._blocks[job.req_id] = self._free[: needed[job.req_id]]
            del self._free[: needed[job.req_id]]
