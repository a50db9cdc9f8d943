"""Loads LoRA adapters into the model's slots on a thread of its own, while the steps go on."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import torch

from voxcpm2_talker.machine.cores import use_one_core
from voxcpm2_talker.model.lora_files import read_adapter
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.state.registry import Registry


class AdapterLoader:
    """Fills the slots that it is told to, and never one that a request in the registry uses."""

    def __init__(self, model: VoxCPM2, registry: Registry) -> None:
        self._model = model
        self._registry = registry
        self._loads: dict[int, tuple[str, Future[None]]] = {}
        self._thread = ThreadPoolExecutor(1, "voxcpm2-adapters", initializer=use_one_core)

    def load(self, slot: int, name: str, folder: Path) -> bool:
        """Moves a load on, and returns whether prompts may use `name`. Repeat it until they may.

        Call it between steps, on their thread. It never waits, and raises if the load has failed.
        """
        slots = self._model.adapters.slots
        number = list(slots)[slot]
        if number in self._loads:
            self._finish(number, name)
        elif slots[number] != name:
            slots[number] = ""  # no further request gets the old adapter
            if not any(state.lora == number for state in self._registry.among(self._registry)):
                self._loads[number] = name, self._thread.submit(self._fill, number, folder)
        return slots[number] == name

    def _finish(self, number: int, wanted: str) -> None:
        name, future = self._loads[number]
        if future.done():
            del self._loads[number]
            if name == wanted:  # or it was given up, after it had failed on another replica
                future.result()
                self._model.adapters.slots[number] = name

    @cached_property
    def _stream(self) -> torch.cuda.Stream | None:
        """The CUDA stream of every load. Each further one would keep a cuBLAS workspace.

        torch has a pool for each priority, so this is not the stream of the graphs' workspace.
        """
        device = self._model.device
        return torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None

    @torch.inference_mode()
    def _fill(self, number: int, folder: Path) -> None:
        model = self._model
        adapter = read_adapter(folder, model)
        with _on_stream(self._stream):
            model.adapters.fill(number, adapter)
            model.feat_decoder.embed_times_of(model.adapters, number)


@contextmanager
def _on_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Runs a GPU's work on the stream, and waits for it at the end."""
    if stream is None:
        yield
        return
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        stream.synchronize()
