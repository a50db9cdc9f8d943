"""The rows of one pass through the model, as plain data. They live for one step.

The host makes these for every row of every step. So they hold lists and NumPy's arrays, which slice
faster than tensors, and are not frozen, which would make them several times slower to build.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from voxcpm2_talker.solver import SolverSettings

Floats = NDArray[np.float32]


@dataclass(slots=True)
class Inputs:
    """Consecutive positions of one request, as the registry holds them. One row each."""

    req_id: str
    start: int
    token_ids: list[int]  # [rows]
    is_audio: list[bool]  # [rows]
    patches: Floats  # [rows, patch_size, feat_dim], zero at text positions
    lora: int  # the model's number for the request's adapter, or 0

    def part(self, first: int, stop: int) -> "Inputs":
        held = self.token_ids[first:stop], self.is_audio[first:stop], self.patches[first:stop]
        return Inputs(self.req_id, self.start + first, *held, self.lora)


@dataclass(slots=True)
class PausedSolve:
    """A patch whose solve is spread over several steps. All of it is copied out of the buffers."""

    x: Floats  # [1, patch_size, feat_dim]
    context: Tensor  # the LMs' output, on the device
    history: Tensor  # what the solver keeps from one evaluation for the next, on the device
    wants_to_stop: bool
    evaluations: int  # done so far
    is_cached: bool = True  # its position is still in the KV cache, so the LMs need not run


@dataclass(slots=True)
class DecodeInputs(Inputs):
    """A request's newest position, with what it takes to make the next patch."""

    noise: Floats  # [1, patch_size, feat_dim]
    solver: SolverSettings
    owner: Hashable  # its key in the decoder pool
    paused: PausedSolve | None = None

    @property
    def solved(self) -> int:
        return self.paused.evaluations if self.paused else 0

    @property
    def branches_left(self) -> tuple[int, ...]:
        """The number of guidance branches in each of its remaining evaluations."""
        return self.solver.branches[self.solved :]


@dataclass(slots=True)
class Slots:
    """Where the scheduler put consecutive positions of one request."""

    req_id: str
    start: int
    slots: Sequence[int]
    blocks: Sequence[int]

    @property
    def positions(self) -> range:
        return range(self.start, self.start + len(self.slots))

    def part(self, first: int, stop: int) -> "Slots":
        return Slots(self.req_id, self.start + first, self.slots[first:stop], self.blocks)


AnyInputs = TypeVar("AnyInputs", bound=Inputs)


@dataclass(slots=True)
class Batch(Generic[AnyInputs]):
    """The same rows as two independent sources describe them, so that they can be compared."""

    residual_inputs: Sequence[AnyInputs]  # from the registry
    slot_mapping: Sequence[Slots]  # from the scheduler

    @property
    def is_adapted(self) -> bool:
        return any(run.lora for run in self.residual_inputs)


@dataclass(slots=True)
class Generated:
    """One row's outputs, copied out of the graph's buffers."""

    patch: Floats
    audio: Tensor
    wants_to_stop: bool
    is_finite: bool
