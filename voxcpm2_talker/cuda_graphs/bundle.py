"""Tensors that share one allocation, so that one copy moves them all to the device or back."""

import math

import torch
from torch import Tensor

Layout = dict[str, tuple[torch.dtype, tuple[int, ...]]]  # each tensor's dtype, and a row's shape

ALIGNMENT = 256


class Bundle:
    """Device tensors in one allocation, each with a host copy.

    A transfer trims only the last tensor to the batch, so put the largest last. Transfers do not
    wait for the device, so touch the host copies only through `on_host()`.
    """

    def __init__(self, layout: Layout, rows: int, device: torch.device) -> None:
        self._layout = layout
        self._rows = rows
        self._offsets = {}
        end = 0
        for name, (dtype, shape) in layout.items():
            self._offsets[name] = self._last_offset = math.ceil(end / ALIGNMENT) * ALIGNMENT
            self._last_row_bytes = math.prod(shape) * dtype.itemsize
            end = self._last_offset + rows * self._last_row_bytes
        pinned = device.type == "cuda"  # an unpinned copy would wait for all earlier launches
        self._host_memory = torch.zeros(end, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        self._device_memory = torch.zeros(end, dtype=torch.uint8, device=device)
        self._on_host = self._views_of(self._host_memory)
        self.on_device = self._views_of(self._device_memory)
        self._backend = torch.get_device_module(device)
        self._copied = self._backend.Event()

    def _views_of(self, memory: Tensor) -> dict[str, Tensor]:
        tensors = {}
        for name, (dtype, shape) in self._layout.items():
            size = self._rows * math.prod(shape) * dtype.itemsize
            chunk = memory.narrow(0, self._offsets[name], size)
            tensors[name] = chunk.view(dtype).view(self._rows, *shape)
        return tensors

    def on_host(self) -> dict[str, Tensor]:
        """Waits for the last transfer, but for no later launch, and returns the host copies."""
        self._copied.synchronize()
        return self._on_host

    def send(self, rows: int) -> None:
        self._copy(self._host_memory, self._device_memory, rows)

    def fetch(self, rows: int) -> None:
        self._copy(self._device_memory, self._host_memory, rows)

    def _copy(self, source: Tensor, target: Tensor, rows: int) -> None:
        self._used(target, rows).copy_(self._used(source, rows), non_blocking=True)
        self._copied.record(self._backend.current_stream(self._device_memory.device))

    def _used(self, memory: Tensor, rows: int) -> Tensor:
        return memory.narrow(0, 0, self._last_offset + rows * self._last_row_bytes)
