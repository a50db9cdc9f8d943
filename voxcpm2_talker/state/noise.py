"""The noise that each of a request's patches starts from."""

import torch

from voxcpm2_talker.step.rows import Floats

PATCHES_PER_DRAW = 8
GROUP = 16  # torch makes normal values in such groups, so a draw of whole groups can be cut up


class Noise:
    """Draws noise once for each patch, so that a repeated pass cannot shift what follows."""

    def __init__(self, seed: int, frames: int, channels: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        patches = 1 if frames * channels % GROUP else PATCHES_PER_DRAW
        self._draw_shape = patches, channels, frames  # as the authors draw it, so seeds match
        self.ready: list[Floats] = []  # this patch's first, each [1, frames, channels]
        self.draw_ahead()

    def draw_ahead(self) -> None:
        """Readies this patch's noise and the next one's."""
        while len(self.ready) < 2:
            drawn = torch.randn(self._draw_shape, generator=self._generator).numpy()
            self.ready.extend(drawn.swapaxes(1, 2).copy()[:, None])

    def advance(self) -> None:
        del self.ready[0]
        if not self.ready:
            self.draw_ahead()
