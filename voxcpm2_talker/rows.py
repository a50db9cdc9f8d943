"""The rows of one pass through the model, as plain data. They live for one step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor


@dataclass(frozen=True)
class Inputs:
    """Consecutive positions of one request, as the registry holds them. One row each."""

    req_id: str
    start: int
    token_ids: Tensor  # [rows]
    is_audio: Tensor  # [rows]
    patches: Tensor  # [rows, patch_size, feat_dim], zero at text positions
    lora: int  # the model's number for the request's adapter, or 0


@dataclass(frozen=True)
class DecodeInputs(Inputs):
    """A request's newest position, with what it takes to make the next patch."""

    noise: Tensor  # [patch_size, feat_dim]
    cfg_value: float
    inference_timesteps: int
    decoder_state: Tensor


@dataclass(frozen=True)
class Slots:
    """Where the scheduler put consecutive positions of one request."""

    req_id: str
    start: int
    slots: Sequence[int]
    blocks: Sequence[int]

    @property
    def positions(self) -> range:
        return range(self.start, self.start + len(self.slots))


AnyInputs = TypeVar("AnyInputs", bound=Inputs)


@dataclass(frozen=True)
class Batch(Generic[AnyInputs]):
    """Two accounts of the same rows, from two sources, so that each can check the other."""

    residual_inputs: Sequence[AnyInputs]  # from the registry
    slot_mapping: Sequence[Slots]  # from the scheduler

    @property
    def is_adapted(self) -> bool:
        return any(run.lora for run in self.residual_inputs)


@dataclass(frozen=True)
class Generated:
    """One row's outputs, copied out of the graph's buffers."""

    patch: Tensor
    audio: Tensor
    wants_to_stop: bool
    decoder_state: Tensor
