"""The tensors that every graph reads and writes. They are allocated once and never move."""

from dataclasses import dataclass, field
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class Positions:
    """The LMs' inputs, one row for each position. The host writes them before a pass."""

    token_ids: Tensor
    is_audio: Tensor
    previous: Tensor  # the patch at the row's position
    positions: Tensor
    slot_mapping: Tensor
    block_table: Tensor
    # The number of the row's adapter. A model without adapters has no such buffer.
    lora: Tensor | None = field(default=None, kw_only=True)

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    def first(self, rows: int) -> Self:
        """Returns views of the leading rows. All buckets share the same memory."""
        return type(self)(**{name: t.narrow(0, 0, rows) for name, t in self.tensors().items()})


@dataclass(frozen=True)
class Buffers(Positions):
    """The LMs' inputs, and the other inputs and outputs of a decode step."""

    # Written by the host, and all but the first then updated by the step.
    solver_settings: Tensor  # as `ops.solver_step` takes them
    grid_row: Tensor
    x: Tensor  # noise, which the solver turns into the patch
    decoder_state: Tensor
    # Written by the step.
    context: Tensor
    history: Tensor  # the solver's
    wants_to_stop: Tensor
    is_finite: Tensor  # the row's patch and audio both
    patch: Tensor
    audio: Tensor
