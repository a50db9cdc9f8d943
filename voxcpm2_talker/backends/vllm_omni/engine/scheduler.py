"""vllm-omni's scheduler, run by our policy, with its decisions spelled out as spans.

The spans come from the scheduler's own records, so the worker tracks nothing about a request,
and the check before a replay compares two sources that never copied from each other.
"""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from vllm.v1.core.sched.request_queue import create_request_queue
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutputs, FinishReason
from vllm.v1.metrics.stats import SchedulerStats
from vllm.v1.request import Request, RequestStatus
from vllm_omni.core.sched.omni_ar_scheduler import OmniARScheduler
from vllm_omni.core.sched.output import OmniSchedulerOutput
from vllm_omni.outputs import OmniModelRunnerOutput

from voxcpm2_talker.backends.vllm_omni import compat
from voxcpm2_talker.backends.vllm_omni.config.unsupported import check_settings
from voxcpm2_talker.backends.vllm_omni.engine.payload import caller_of, deadline_of, work_of
from voxcpm2_talker.backends.vllm_omni.engine.prefix_cache import ProvenBlocks
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.scheduling.batch_slots import assign_batch_slots, max_batch_slots
from voxcpm2_talker.scheduling.capacity import Capacity
from voxcpm2_talker.scheduling.costs import UNMEASURED, CostMeter, SolverWork, StepCosts
from voxcpm2_talker.scheduling.deadline_scheduler import DeadlineScheduler
from voxcpm2_talker.scheduling.job import Job
from voxcpm2_talker.scheduling.policy import Choice, Limits
from voxcpm2_talker.server.config import load_settings
from voxcpm2_talker.step.plan import Span, StepResult

FINISH_REASONS = {
    "stop": FinishReason.STOP,
    "length": FinishReason.LENGTH,
    "error": FinishReason.ERROR,
}


@dataclass
class StepInput(OmniSchedulerOutput):
    spans: dict[str, Span] = field(default_factory=dict)
    evaluations: int | None = None
    blocks_in_use: int = 0
    capacity: Capacity | None = None  # for the worker's report, once it is known


@dataclass
class StepOutput(OmniModelRunnerOutput):
    results: dict[str, StepResult] = field(default_factory=dict)
    costs: StepCosts = UNMEASURED  # as the worker measured them at start-up


class TalkerScheduler(compat.SizedSpans, OmniARScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        check_settings(self.vllm_config)  # here too, since a wrong worker would not check
        self.kv_cache_manager: Any = ProvenBlocks(self.kv_cache_manager)
        self._solver = find_preset(load_settings().preset).solver
        self.deadline_scheduler = DeadlineScheduler(
            UNMEASURED, time.monotonic, SolverWork.of(self._solver)
        )
        self._rows = self.scheduler_config.max_num_seqs
        self._is_measured = False
        # To vLLM, all that hold blocks are running. The policy bounds the rows.
        compat.allow_running(self, 2 * max_batch_slots(self._rows))
        self._positions: dict[str, int] = {}
        self._decoding: set[str] = set()

    def add_request(self, request: Request) -> None:
        super().add_request(request)
        is_audio = [token == 0 for token in request.prompt_token_ids or ()]  # a patch's stand-in
        self.deadline_scheduler.remove(request.request_id)  # an id may come again
        self.deadline_scheduler.add(
            request.request_id,
            is_audio,
            work_of(request, self._solver),
            deadline_of(request),
            caller_of(request),
        )

    def schedule(self, throttle_prefills: bool = False) -> StepInput:
        choice = self._choose()
        self._positions = {job.req_id: count for job, count in choice.positions().items()}
        self._decoding = {job.req_id for job in choice.rows}
        step = self._schedule_chosen(throttle_prefills)
        spans = {req_id: self._span(req_id, n) for req_id, n in step.num_scheduled_tokens.items()}
        return StepInput(
            **vars(step),
            spans=spans,
            evaluations=choice.evaluations,
            blocks_in_use=self.kv_cache_manager.in_use,
            capacity=self.deadline_scheduler.capacity(self._rows) if self._is_measured else None,
        )

    def _choose(self) -> Choice:
        self._sync_jobs()
        jobs = self.deadline_scheduler.jobs.values()
        manager = self.kv_cache_manager
        slots = assign_batch_slots(jobs, self._rows, manager.free_blocks, self._blocks_of)
        for job in slots.evicted:
            compat.preempt(self, self.requests[job.req_id])
            job.has_batch_slot = False
            job.was_evicted = True
        for job in slots.admitted:
            job.computed = manager.get_computed_blocks(self.requests[job.req_id])[1]
        chunk = self.scheduler_config.long_prefill_token_threshold
        limits = Limits(self._rows, self.max_num_scheduled_tokens, chunk)
        running = {*slots.admitted, *(job for job in jobs if job.has_batch_slot)}
        return self.deadline_scheduler.choose((job for job in jobs if job in running), limits)

    def _sync_jobs(self) -> None:
        """Updates our jobs from vLLM's requests, which it aborts and preempts by itself."""
        for job in list(self.deadline_scheduler.jobs.values()):
            request = self.requests.get(job.req_id)
            if request is None or request.is_finished():
                self.deadline_scheduler.remove(job.req_id)
            else:
                job.has_batch_slot = request.status == RequestStatus.RUNNING
                job.computed = request.num_computed_tokens

    def _blocks_of(self, job: Job) -> int:
        return math.ceil(job.length / int(self.block_size))

    def _schedule_chosen(self, throttle_prefills: bool) -> OmniSchedulerOutput:
        """Runs vLLM's scheduler with only the chosen requests waiting.

        It preempts from the end of its running list, so streams go first there.
        """
        jobs = self.deadline_scheduler.jobs
        waiting = self.waiting
        self.running.sort(key=lambda each: not jobs[each.request_id].is_stream)
        self.waiting: Any = create_request_queue(self.policy)
        chosen = [self.requests[i] for i in self._positions if not jobs[i].has_batch_slot]
        if chosen:
            waiting.remove_requests(chosen)
        for request in chosen:
            self.waiting.add_request(request)
        try:
            step: OmniSchedulerOutput = super().schedule(throttle_prefills)
            return step
        finally:
            waiting.prepend_requests(self.waiting)
            self.waiting = waiting

    def positions_for(self, request: Request, computed: int) -> int:
        """Returns how many positions the request gets in this step.

        Blocks that were cached meanwhile must not bring it to a row that it was not given.
        """
        last: int = request.num_tokens - (request.request_id not in self._decoding)
        return min(self._positions.get(request.request_id, 0), last - computed)

    def _span(self, req_id: str, count: int) -> Span:
        request = self.requests[req_id]
        end = request.num_computed_tokens  # vLLM has already counted this step
        (blocks,) = self.kv_cache_manager.get_block_ids(req_id)
        return Span(range(end - count, end), blocks, generates=end == request.num_tokens)

    def update_from_output(
        self, step: StepInput, output: StepOutput
    ) -> dict[int, EngineCoreOutputs]:
        self.deadline_scheduler.record(step.spans, output.results)
        if not self._is_measured:
            self.deadline_scheduler.meter = CostMeter(output.costs)
            self._is_measured = True
        for req_id, result in output.results.items():
            if request := self.requests.get(req_id):  # it may have been aborted during the step
                self._settle(request, result)
        batches: dict[int, EngineCoreOutputs] = super().update_from_output(step, output)
        self._relabel(batches, output.results)
        return batches

    def _settle(self, request: Request, result: StepResult) -> None:
        """Publishes the request's blocks, and returns its position to a paused solve."""
        self.kv_cache_manager.settle(request, result)
        if result.audio is None and not result.finish_reason:
            request.num_computed_tokens = min(request.num_computed_tokens, request.num_tokens - 1)

    def make_stats(self, *args: Any, **kwargs: Any) -> SchedulerStats | None:
        """Returns the stats, always when idle.

        vllm-omni reports once a second, and no later step would correct its last report.
        """
        if self.has_unfinished_requests():
            stats: SchedulerStats | None = super().make_stats(*args, **kwargs)
            return stats
        return Scheduler.make_stats(self, *args, **kwargs)

    def _relabel(
        self, batches: dict[int, EngineCoreOutputs], results: dict[str, StepResult]
    ) -> None:
        """Sets each finish reason, since the worker ends every request with the stop token."""
        for sent in (sent for batch in batches.values() for sent in batch.outputs):
            result = results.get(sent.request_id)
            if result and result.finish_reason:
                sent.finish_reason = FINISH_REASONS[result.finish_reason]
                sent.stop_reason = result.error
