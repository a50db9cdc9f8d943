"""A prompt's clip that has not been fully encoded yet."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class PendingClip:
    name: str  # its `cache_key`
    samples: Tensor
    positions: list[int]  # where its patches lie in the prompt
    is_continued: bool
    num_encoded: int = 0  # patches encoded so far
    encoder_state: Tensor | None = None

    @property
    def next_position(self) -> int:
        return self.positions[self.num_encoded]
