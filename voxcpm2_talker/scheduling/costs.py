"""Models a step's time on this machine as a sum over its parts."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from voxcpm2_talker.solver import BRANCHES, DEFAULT_SOLVER, SolverSettings

PATCH_SECONDS = 0.16
# A quantum is the longest that a step of background work may take. A new request may wait that
# long.
QUANTUM_IN_PATCHES, MIN_QUANTUM, MAX_QUANTUM = 3, 0.05, 0.5

# Standard deviations of the costs' logarithms: of all costs together, of each alone, and of one
# step's measurement.
COMMON_STD, OWN_STD, MEASUREMENT_STD = 0.5, 0.4, 0.2
FORGETTING = 1e-3
MAX_INNOVATION = 0.7  # so that a step in which the process was paused moves the costs little


class SolverWork(NamedTuple):
    """The work of solving one patch. Both solvers cost the same for each evaluation."""

    evaluations: int
    width: float = 1  # an average evaluation's share of the two guidance branches

    @classmethod
    def of(cls, settings: SolverSettings) -> "SolverWork":
        branches = settings.branches
        return cls(len(branches), sum(branches) / (BRANCHES * len(branches)))

    @classmethod
    def of_batch(cls, rows: Iterable["SolverWork"]) -> "SolverWork":
        """Returns the most evaluations, at the greatest width.

        A batch runs the second branch for all of its rows whenever one of them needs it.
        """
        return cls(*map(max, zip(cls(0, 0), *rows, strict=True)))


DEFAULT_WORK = SolverWork.of(DEFAULT_SOLVER)


class StepCosts(NamedTuple):
    """The seconds that each part of a step takes.

    Each network has a cost for each row, and a fixed cost for each pass, mostly for reading its
    weights.
    """

    step: float
    lms: float
    lm_row: float
    solver: float
    solver_row: float
    vae: float
    vae_row: float
    text_position: float
    clip_position: float

    def of_lms(self, rows: int) -> float:
        return self.lms + rows * self.lm_row

    def of_evaluation(self, rows: int, width: float) -> float:
        return self.solver + rows * width * self.solver_row

    def of_vae(self, rows: int) -> float:
        return self.vae + rows * self.vae_row

    def of_prefill(self, positions: int, of_clips: int) -> float:
        return (positions - of_clips) * self.text_position + of_clips * self.clip_position

    def of_row(self, evaluations: int, width: float) -> float:
        return self.lm_row + evaluations * width * self.solver_row + self.vae_row

    def of_patches(self, rows: int, work: SolverWork = DEFAULT_WORK) -> float:
        passes = self.step + self.lms + work.evaluations * self.solver + self.vae
        return passes + rows * self.of_row(*work)

    @property
    def quantum(self) -> float:
        return min(MAX_QUANTUM, max(MIN_QUANTUM, QUANTUM_IN_PATCHES * self.of_patches(1)))

    def keeps_up(self, work: SolverWork, patch_seconds: float = PATCH_SECONDS) -> bool:
        """Returns whether such a stream is made in real time, and within one quantum a patch."""
        return self.of_patches(1, work) <= min(self.quantum, patch_seconds)


UNMEASURED = StepCosts(*[1e-7] * len(StepCosts._fields))  # everything is affordable
ROW_COSTS = [index for index, name in enumerate(StepCosts._fields) if name.endswith("_row")]


class CostMeter:
    """Tracks the step costs as the machine's speed changes, from how long whole steps take.

    This is a Kalman filter on the costs' logarithms, so that none turns negative. An error goes to
    the least certain costs: a first wide batch corrects the rows' costs, and a busy host corrects
    all of them.
    """

    def __init__(self, measured: StepCosts) -> None:
        self.costs = measured
        self._logs = np.log(measured)
        self._anchor = self._logs  # as start-up or the last wide batch left them
        self._initial_covariance = self._covariance = COMMON_STD**2 + OWN_STD**2 * np.eye(
            len(measured)
        )

    def learn(self, counts: StepCosts, seconds: float, is_wide: bool = True) -> None:
        """Updates the costs from one step, which did each part as often as `counts` says.

        A step that is not `is_wide` may raise the rows' costs, but never takes them below what the
        last wide one showed. A GPU's first rows are nearly free, and say nothing of a full batch.
        """
        if seconds <= 0:
            return
        parts = np.exp(self._logs) * counts
        innovation = min(MAX_INNOVATION, max(-MAX_INNOVATION, np.log(seconds / parts.sum())))
        shares = parts / parts.sum()
        cross_covariance = self._covariance @ shares
        gain = cross_covariance / (shares @ cross_covariance + MEASUREMENT_STD**2)
        self._logs = self._logs + gain * innovation
        self._covariance = self._covariance - np.outer(gain, cross_covariance)
        self._forget()
        if not is_wide:
            self._logs[ROW_COSTS] = np.maximum(self._logs, self._anchor)[ROW_COSTS]
        elif max(counts.lm_row, counts.vae_row) > 1:
            self._anchor = self._logs
        self.costs = StepCosts(*np.exp(self._logs).tolist())

    def _forget(self) -> None:
        """Pulls the costs' proportions toward the anchor's.

        Costs that always occur together would otherwise drift.
        """
        moved = self._logs - self._anchor
        self._logs = self._logs - FORGETTING * (moved - moved.mean())
        self._covariance = self._covariance + FORGETTING * (
            self._initial_covariance - self._covariance
        )
