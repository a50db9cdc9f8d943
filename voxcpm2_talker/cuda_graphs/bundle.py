"""Tensors that share one allocation, so that one copy moves them all to the device or back."""

import math

import torch
from torch import Tensor

Layout = dict[str, tuple[torch.dtype, tuple[int, ...]]]  # each tensor's dtype, and a row's shape

ALIGNMENT = 256


class Bundle:
    """Each has a twin on the host. A copy cuts only the last to the batch: make it the largest."""

    def __init__(self, layout: Layout, rows: int, device: torch.device) -> None:
        self._layout, self._rows = layout, rows
        self._offsets, end = {}, 0
        for name, (dtype, shape) in layout.items():
            self._offsets[name] = self._last_offset = math.ceil(end / ALIGNMENT) * ALIGNMENT
            self._last_row_bytes = math.prod(shape) * dtype.itemsize
            end = self._last_offset + rows * self._last_row_bytes
        self._near = torch.zeros(end, dtype=torch.uint8, device="cpu")
        self._far = torch.zeros(end, dtype=torch.uint8, device=device)
        self.on_host, self.on_device = self._carve(self._near), self._carve(self._far)

    def _carve(self, memory: Tensor) -> dict[str, Tensor]:
        tensors = {}
        for name, (dtype, shape) in self._layout.items():
            size = self._rows * math.prod(shape) * dtype.itemsize
            piece = memory.narrow(0, self._offsets[name], size)
            tensors[name] = piece.view(dtype).view(self._rows, *shape)
        return tensors

    def send(self, rows: int) -> None:
        # The host's side is not pinned, so CUDA has taken its bytes by the time that this returns.
        self._used(self._far, rows).copy_(self._used(self._near, rows), non_blocking=True)

    def fetch(self, rows: int) -> None:
        """Waits for the device."""
        self._used(self._near, rows).copy_(self._used(self._far, rows))

    def _used(self, memory: Tensor, rows: int) -> Tensor:
        return memory.narrow(0, 0, self._last_offset + rows * self._last_row_bytes)
