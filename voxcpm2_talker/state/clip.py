"""A clip in a request's prompt, on its way through the encoder."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class PendingClip:
    name: str  # its fingerprint
    samples: Tensor
    positions: list[int]  # of its patches in the prompt
    is_continued: bool
    heard: int = 0  # patches encoded so far
    encoder_state: Tensor | None = None

    @property
    def next_position(self) -> int:
        return self.positions[self.heard]
