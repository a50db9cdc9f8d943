"""Muon (Keller Jordan and others, 2024), in float32.

torch's own works in bfloat16, whose products take 20 times as long on a CPU without AVX-512.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM, DECAY = 0.95, 0.02
A, B, C = 3.4445, -4.7750, 2.0315  # the authors' Newton-Schulz polynomial


class Muon:
    def __init__(self, matrices: Sequence[Tensor]) -> None:
        self._averages = [(matrix, torch.zeros_like(matrix)) for matrix in matrices]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Updates the matrices. Updates are scaled to AdamW's size, so both can share a rate."""
        for matrix, average in self._averages:
            if (gradient := matrix.grad) is not None:
                ahead = gradient.lerp(average.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
                update = _orthogonal(ahead.flatten(1))  # a convolution's kernel has a third axis
                scale = 0.2 * max(update.shape) ** 0.5
                matrix.mul_(1 - rate * DECAY).sub_(update.reshape_as(matrix), alpha=rate * scale)


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=B, alpha=C), matrix, beta=A)
    return matrix
