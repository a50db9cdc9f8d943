"""The measured speed of vllm-omni's replicas, for admission."""

from statistics import fmean
from typing import Any

from voxcpm2_talker.backends.vllm_omni.engine.reports import Reports
from voxcpm2_talker.machine.heartbeat import HeartbeatTimer
from voxcpm2_talker.scheduling.capacity import Capacity
from voxcpm2_talker.scheduling.costs import SolverWork, StepCosts
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings


class Replicas:
    """Averages the local replicas' reports. Those on other hosts are taken to be as fast."""

    def __init__(self, engine: Any, solver: SolverSettings = DEFAULT_SOLVER) -> None:
        self._engine = engine
        self._work = SolverWork.of(solver)
        self._reports = Reports()
        self._timer = HeartbeatTimer()
        self._capacity: Capacity | None = None

    def capacity(self) -> Capacity | None:
        """Returns the capacity, at most a second old.

        It is None without a report, as behind `--api-server-count`.
        """
        if self._timer.is_due():
            self._capacity = self._read()
        return self._capacity

    def _read(self) -> Capacity | None:
        living = [report for report in self._reports.read() if report["alive"]]
        if not living:
            return None
        costs = StepCosts(*map(fmean, zip(*(report["costs"] for report in living), strict=True)))
        prefill = fmean(report["prefill_seconds"] for report in living)
        (pool,) = self._engine.engine.stage_pools
        rows = self._engine.vllm_config.scheduler_config.max_num_seqs
        replicas = max(1, len(pool.available_replica_ids()))
        return Capacity(costs, rows, prefill, replicas, self._work)
