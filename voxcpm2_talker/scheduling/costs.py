"""What a step takes on this machine, as a sum over its parts."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from voxcpm2_talker.solver import BRANCHES, DEFAULT_SOLVER, SolverSettings

PATCH_SECONDS = 0.16
# A quantum is the longest step of work that nobody listens to. A new caller may wait that long.
QUANTUM_IN_PATCHES, MIN_QUANTUM, MAX_QUANTUM = 3, 0.05, 0.5

# In the logarithms of the costs: how far they may be off together, each alone, and in one step.
COMMON_DOUBT, OWN_DOUBT, NOISE = 0.5, 0.4, 0.2
FORGETTING = 1e-3
MAX_SURPRISE = 0.7  # a step in which the process was stopped says little of the next


class SolverWork(NamedTuple):
    """What solving one patch takes. Both solvers cost the same for each evaluation."""

    evaluations: int
    width: float = 1  # of an average evaluation, where one with both branches has 1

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
    """Seconds. A pass of a network has a cost of its own, mostly for reading its weights."""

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
        """Whether such a stream can be made as fast as it plays, and without holding others up."""
        return self.of_patches(1, work) <= min(self.quantum, patch_seconds)


UNMEASURED = StepCosts(*[1e-7] * len(StepCosts._fields))  # everything is affordable
ROW_COSTS = [index for index, name in enumerate(StepCosts._fields) if name.endswith("_row")]


class CostMeter:
    """Follows the machine's speed, from how long whole steps take.

    It is a Kalman filter on the costs' logarithms, so none turns negative. A surprise goes to the
    parts that it knows least: a first wide batch corrects the rows' costs, and a busy host all.
    """

    def __init__(self, measured: StepCosts) -> None:
        self.costs = measured
        self._logs = np.log(measured)
        self._anchor = self._logs  # as start-up or the last wide batch left them
        self._first_doubt = self._doubt = COMMON_DOUBT**2 + OWN_DOUBT**2 * np.eye(len(measured))

    def learn(self, counts: StepCosts, seconds: float, is_wide: bool = True) -> None:
        """`counts` says how often the step did each part.

        A step that is not `is_wide` may raise the rows' costs, but never takes them below what the
        last wide one showed. A GPU's first rows are nearly free, and say nothing of a full batch.
        """
        if seconds <= 0:
            return
        parts = np.exp(self._logs) * counts
        surprise = min(MAX_SURPRISE, max(-MAX_SURPRISE, np.log(seconds / parts.sum())))
        shares = parts / parts.sum()
        spread = self._doubt @ shares
        gain = spread / (shares @ spread + NOISE**2)
        self._logs = self._logs + gain * surprise
        self._doubt = self._doubt - np.outer(gain, spread)
        self._forget()
        if not is_wide:
            self._logs[ROW_COSTS] = np.maximum(self._logs, self._anchor)[ROW_COSTS]
        elif max(counts.lm_row, counts.vae_row) > 1:
            self._anchor = self._logs
        self.costs = StepCosts(*np.exp(self._logs).tolist())

    def _forget(self) -> None:
        """Pulls the costs' proportions toward the anchor's, or lone steps would let them drift."""
        moved = self._logs - self._anchor
        self._logs = self._logs - FORGETTING * (moved - moved.mean())
        self._doubt = self._doubt + FORGETTING * (self._first_doubt - self._doubt)
