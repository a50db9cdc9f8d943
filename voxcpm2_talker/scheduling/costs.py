"""What a step takes on this machine, as a sum over its parts."""

from typing import NamedTuple

import numpy as np

from voxcpm2_talker.model.flow import DEFAULT_TIMESTEPS, evaluations

USUAL_EVALUATIONS = evaluations(DEFAULT_TIMESTEPS)
PATCH_SECONDS = 0.16
# A quantum is the longest step of work that nobody listens to. A new caller may wait that long.
QUANTUM_IN_PATCHES, LEAST_QUANTUM, MOST_QUANTUM = 3, 0.05, 0.5

# In the logarithms of the costs: how far they may be off together, each alone, and in one step.
COMMON_DOUBT, OWN_DOUBT, NOISE = 0.5, 0.4, 0.2
FORGETTING = 1e-3
MOST_SURPRISE = 0.7  # a step in which the process was stopped says little of the next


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

    def of_evaluation(self, rows: int) -> float:
        return self.solver + rows * self.solver_row

    def of_vae(self, rows: int) -> float:
        return self.vae + rows * self.vae_row

    def of_prefill(self, positions: int, of_clips: int) -> float:
        return (positions - of_clips) * self.text_position + of_clips * self.clip_position

    def of_row(self, evaluations: int) -> float:
        return self.lm_row + evaluations * self.solver_row + self.vae_row

    def of_patches(self, rows: int, evaluations: int = USUAL_EVALUATIONS) -> float:
        passes = self.step + self.lms + evaluations * self.solver + self.vae
        return passes + rows * self.of_row(evaluations)

    @property
    def quantum(self) -> float:
        return min(MOST_QUANTUM, max(LEAST_QUANTUM, QUANTUM_IN_PATCHES * self.of_patches(1)))

    def keeps_up(self, evaluations: int, patch_seconds: float = PATCH_SECONDS) -> bool:
        """Whether such a stream can be made as fast as it plays, and without holding others up."""
        return self.of_patches(1, evaluations) <= min(self.quantum, patch_seconds)


UNMEASURED = StepCosts(*[1e-7] * len(StepCosts._fields))  # everything is affordable


class CostMeter:
    """Follows the machine's speed, from how long whole steps take.

    It is a Kalman filter on the costs' logarithms, so none turns negative. A surprise goes to the
    parts that it knows least: a first wide batch corrects the rows' costs, and a busy host all.
    """

    def __init__(self, measured: StepCosts) -> None:
        self.costs = measured
        self._first = self._logs = np.log(measured)
        self._first_doubt = self._doubt = COMMON_DOUBT**2 + OWN_DOUBT**2 * np.eye(len(measured))

    def learn(self, counts: StepCosts, seconds: float) -> None:
        """`counts` says how often the step did each part."""
        if seconds <= 0:
            return
        parts = np.exp(self._logs) * counts
        surprise = min(MOST_SURPRISE, max(-MOST_SURPRISE, np.log(seconds / parts.sum())))
        shares = parts / parts.sum()
        spread = self._doubt @ shares
        gain = spread / (shares @ spread + NOISE**2)
        self._logs = self._logs + gain * surprise
        self._doubt = self._doubt - np.outer(gain, spread)
        self._forget()
        self.costs = StepCosts(*np.exp(self._logs).tolist())

    def _forget(self) -> None:
        """Or a part that no step tells from another would drift for months."""
        moved = self._logs - self._first
        self._logs = self._logs - FORGETTING * (moved - moved.mean())
        self._doubt = self._doubt + FORGETTING * (self._first_doubt - self._doubt)
