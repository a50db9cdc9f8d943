"""A device that does nothing until the host waits for it, on a CPU.

Its memory is the talker's buffers, KV cache and decoder states. Replays and writes to any of these
are queued in order, as on a CUDA stream, and a queued copy reads its source only when it runs. So a
host that rewrites a pinned buffer too early, or reads one too early, gets wrong audio.
"""

from collections import deque
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.recorder import memory_of, tensors_in


class Event:
    def __init__(self, device):
        self._device, self._position = device, 0

    def record(self, stream):
        self._position = self._device.done + len(self._device.queue)

    def synchronize(self):
        self._device.run_to(self._position)


class LateDevice(TorchDispatchMode):
    """Wraps a captured talker, and defers its device work. `log` lists the last step's events."""

    def __init__(self, talker, monkeypatch):
        super().__init__()
        self.talker, self.model, self.cache = talker, talker.model, talker.cache
        self.queue, self.done, self.log = deque(), 0, []
        decode = talker.runner._staging
        self.bundles = [talker.prefiller._staging._inbound, decode._inbound, decode._outbound]
        for bundle in self.bundles:
            monkeypatch.setattr(bundle, "_copied", Event(self))
        for graphs in (talker.runner.graphs, talker.prefiller.graphs):
            monkeypatch.setattr(graphs, "launch", partial(self._replay, graphs.launch))

    def step(self, plan):
        """Runs a step, which may leave work queued for the next one."""
        self.log.clear()
        with self:
            return self.talker.step(plan)

    def _replay(self, launch, stage):
        self._enqueue(stage.name, partial(launch, stage))

    def _enqueue(self, name, work):
        self.log.append(name)
        self.queue.append(work)

    def run_to(self, position):
        if self.done < position:
            self.log.append("wait")
        with _disable_current_modes(), torch.inference_mode():
            while self.done < position:
                self.queue.popleft()()
                self.done += 1

    def finish(self):
        self.run_to(self.done + len(self.queue))

    def _is_on_device(self, tensor):
        buffers = self.talker.runner.graphs.buffers.tensors().values()
        held = *buffers, *(bundle._device_memory for bundle in self.bundles), self.cache.data
        return memory_of(tensor) in map(memory_of, (*held, self.talker.decoders.data))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        work = partial(operator, *args, **(kwargs := kwargs or {}))
        name = operator.overloadpacket.__name__
        sides = [self._is_on_device(tensor) for tensor in tensors_in((args, kwargs))]
        if name == "randn":
            self.log.append("noise")
        if operator.is_view or not any(sides):
            return work()
        if operator._schema.is_mutable and all(sides):
            self._enqueue(name, work)
        elif name == "copy_" and len(args) > 2 and args[2]:  # non_blocking
            self._enqueue("send" if sides[0] else "fetch", work)
        else:
            self.finish()
            return work()
        return kwargs.get("out", args[0])
