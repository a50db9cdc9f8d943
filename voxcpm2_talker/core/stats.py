"""Counts and logs the talker's steps. Nothing here changes what runs."""

import logging
from collections import Counter
from typing import Literal, get_args

from voxcpm2_talker.scheduling.batch_slots import max_batch_slots
from voxcpm2_talker.state.registry import Registry
from voxcpm2_talker.state.request_state import RequestState
from voxcpm2_talker.step.plan import StepPlan

logger = logging.getLogger(__name__)

Cause = Literal["bad_prompt", "bad_blocks", "mismatch", "non_finite", "exception"]


class Stats:
    def __init__(self, max_rows: int) -> None:
        self.mixed_steps = self.refused_replays = self.reused_positions = 0
        self.generations = Counter({"stop": 0, "length": 0})
        self.failures = Counter(dict.fromkeys(get_args(Cause), 0))
        self._usual_states = max_batch_slots(max_rows)
        self._has_warned = False

    def count_step(self, plan: StepPlan, registry: Registry) -> None:
        states = registry.among(plan.spans)
        kinds = Counter(state.work_in(plan.spans[state.req_id].positions) for state in states)
        self.mixed_steps += 0 < kinds["decode"] < kinds.total()
        new = plan.new.keys() & plan.spans.keys()
        self.reused_positions += sum(plan.spans[req_id].positions.start for req_id in new)
        counts = kinds["prefill"], kinds["recompute"], kinds["decode"], len(registry)
        logger.debug("step prefill=%d recompute=%d decode=%d live=%d", *counts)
        self._warn_of_a_leak(len(registry))

    def _warn_of_a_leak(self, live: int) -> None:
        """Warns once if too many states are live. None is dropped, since it might be running."""
        if live > self._usual_states and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%d request states are live, more than the %d expected: finished_req_ids may be "
                "missing some. None is evicted",
                live,
                self._usual_states,
            )

    def count_generation(self, state: RequestState) -> None:
        if state.finish_reason:
            self.generations[state.finish_reason] += 1
        if state.finish_reason == "length":
            logger.info("request %s ended at its limit, %d patches", state.req_id, state.generated)

    def count_failure(self, req_id: str, cause: Cause, why: str) -> None:
        self.failures[cause] += 1
        logger.error("request %s failed: %s", req_id, why)
