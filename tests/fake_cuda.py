"""A model on fake CUDA tensors, which have shapes and a device but no values."""

import weakref
from collections import Counter

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.recorder import tensors_in
from voxcpm2_talker.cuda_graphs.decoder_pool import DecoderPool
from voxcpm2_talker.cuda_graphs.stages import Stage
from voxcpm2_talker.cuda_graphs.staging import DecodeStaging, PrefillStaging
from voxcpm2_talker.kernels.cuda.operators import OPERATORS
from voxcpm2_talker.model.assembly import VAE, empty_model
from voxcpm2_talker.model.kv_cache import KVCache
from voxcpm2_talker.model.lora import Adapters, Factors
from voxcpm2_talker.model.lora_files import DEFAULTS, targets_of
from voxcpm2_talker.solver import BRANCHES, DEFAULT_SOLVER

ALLOCATIONS = ("empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view")
LAUNCHES = {"attend_paged": 2}  # operators of more than one kernel


def stage_of(name, rows, blocks=0, adapted=False):
    """Returns the stage as the preset `exact` runs it."""
    branches = {"whole": DEFAULT_SOLVER.branches, "solver": (BRANCHES,)}.get(name, ())
    return Stage(name, rows, blocks, adapted, branches)


class Mode(FakeTensorMode):
    # torch asks at every operator, and once vLLM is imported that means a search for NVML.
    avoid_device_init = not torch.cuda.is_available()


class FakeGpu:
    def __init__(self, config, shape, rows, kernels, ranks=()):
        """Builds the model, with an adapter of each of `ranks` on the LMs' and DiT's attention."""
        self.model, self.mode = empty_model(config), Mode(allow_non_fake_inputs=True)
        if kernels:
            vars(self.model.ops).update(OPERATORS)
        with self.mode:
            for path, module in self.model.named_modules():
                dtype = torch.float32 if path.startswith(VAE) else config.dtype
                for name, weight in module.named_parameters(recurse=False):
                    module._parameters[name] = torch.empty(weight.shape, dtype=dtype, device="cuda")
                for name, table in module._buffers.items():
                    module._buffers[name] = torch.empty_like(table, device="cuda")
            loras = {f"lora{i}": fake_adapter(self.model, rank) for i, rank in enumerate(ranks)}
            self.model.adapters = Adapters(loras, self.model.device, config.dtype)
            self.cache = KVCache(config, shape, self.model.device)
            pool = DecoderPool(self.model.audio_vae.decoder.state_size, rows, self.model.device)
            self.decode = DecodeStaging(self.model, shape, rows, pool).buffers
            self.prefill = PrefillStaging(self.model, shape, 256).buffers


def fake_adapter(model, rank):
    settings = DEFAULTS | {"enable_lm": True, "enable_dit": True}
    return [
        Factors(
            to.linear,
            to.first_output,
            torch.empty(rank, to.linear.in_features),
            torch.empty(to.outputs, rank),
        )
        for to in targets_of(model, settings).values()
    ]


class Watch(TorchDispatchMode):
    """Counts what would launch a kernel, and the peak of the memory that is allocated meanwhile.

    Fake tensors allow copies between devices, which a capture does not, so those are refused.
    """

    def __init__(self, stay_on_device=True):
        super().__init__()
        self.launches, self.live, self.peak, self._strict = Counter(), {}, 0, stay_on_device

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        inputs, outputs = tensors_in((args, kwargs)), tensors_in(result)
        devices = {tensor.device.type for tensor in inputs + outputs}
        assert not self._strict or devices <= {"cuda"}, f"{operator} touches {devices}"
        old = {id(tensor.untyped_storage()) for tensor in inputs}
        new = [s for tensor in outputs if id(s := tensor.untyped_storage()) not in old]
        name = operator.overloadpacket.__name__
        if (new or operator._schema.is_mutable) and name not in ALLOCATIONS:
            self.launches[name] += LAUNCHES.get(name, 1)
        for storage in new:
            self.live[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self.live.pop, id(storage), None)
        self.peak = max(self.peak, sum(self.live.values()))
        return result
