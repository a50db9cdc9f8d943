"""The settings of flow matching, which turns noise into a patch. Every layer may import this."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

SolverName = Literal["euler", "ab2"]

SOLVERS: tuple[SolverName, ...] = get_args(SolverName)
MIN_TIMESTEPS = 2  # the first step does not move, so a single one would return the noise
MAX_TIMESTEPS = 100
BRANCHES = 2  # with the LMs' condition and without it, for classifier-free guidance


def evaluations(timesteps: int) -> int:
    """Returns how often the DiT runs. It skips the first 4% of the grid, and at least one step."""
    return timesteps - max(1, int((timesteps + 1) * 0.04))


@dataclass(frozen=True)
class SolverSettings:
    """How one request's patches are solved. The defaults are the authors'.

    `ab2` is the second-order Adams-Bashforth method on the same grid as `euler`. The unconditional
    branch runs in every `cfg_interval`-th evaluation, and those between reuse its guidance.
    """

    solver: SolverName = "euler"
    inference_timesteps: int = 10
    cfg_value: float = 2.0
    cfg_interval: int = 1

    def __post_init__(self) -> None:
        """Refuses values that would become bad indices on the device."""
        if self.solver not in SOLVERS:
            raise ValueError(f"there is no solver named {self.solver!r:.40}")
        if not MIN_TIMESTEPS <= self.inference_timesteps <= MAX_TIMESTEPS:
            raise ValueError("inference_timesteps is out of range")
        if not 1 <= self.cfg_interval <= MAX_TIMESTEPS:
            raise ValueError("cfg_interval is out of range")

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """The number of branches in each evaluation. At `cfg_value` 1 the second has no effect."""
        return tuple(
            BRANCHES if self.cfg_value != 1 and number % self.cfg_interval == 0 else 1
            for number in range(evaluations(self.inference_timesteps))
        )


DEFAULT_SOLVER = SolverSettings()
