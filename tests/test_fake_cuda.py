"""The device code on fake CUDA tensors, where a forgotten `device=` shows without a GPU."""

from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.host import SHAPE, Host
from tests.oracle import LOW
from tests.recorder import tensors_in
from voxcpm2_talker import batch
from voxcpm2_talker.cuda_graphs.buffers import Buffers
from voxcpm2_talker.cuda_graphs.stages import Stage, run_stage
from voxcpm2_talker.model.kv_cache import KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.prefill import prefill


class StayOnDevice(TorchDispatchMode):
    """Fake tensors allow copies between devices, which a capture does not."""

    calls = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        devices = {tensor.device.type for tensor in tensors_in((args, kwargs, result))}
        assert devices <= {"cuda"}, f"{operator} touches {devices}"
        self.calls += 1
        return result


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def fake(model, request):
    with torch.device("meta"):
        network = VoxCPM2(replace(model.config, dtype=request.param))
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    with mode:
        for path, module in network.named_modules():
            for name, weight in module._parameters.items():
                if weight is not None:
                    dtype = torch.float32 if path.startswith("audio_vae") else request.param
                    module._parameters[name] = torch.empty(weight.shape, dtype=dtype, device="cuda")
            for name, table in module._buffers.items():
                module._buffers[name] = torch.empty(table.shape, dtype=table.dtype, device="cuda")
        cache = KVCache(network.config, SHAPE, network.device)
    return mode, network, cache


@pytest.mark.parametrize("name", ["whole", "lms", "solver", "vae"])
def test_a_stage_never_leaves_the_device(fake, name):
    mode, network, cache = fake
    with mode, torch.inference_mode():
        buffers = Buffers.allocate(network, 4, 64)
        with StayOnDevice() as guard:
            run_stage(Stage(name, 3, 16), network, cache, buffers)
    assert guard.calls > 100


def test_the_eager_passes_move_their_inputs_to_the_device(fake, model, prompt, monkeypatch):
    mode, network, cache = fake
    cloned = prompt(ref_audio=LOW, ref_text="one ")
    host = Host.eager(model).add(a=cloned)
    plan = host.plan()
    host.execute(plan)
    rows = batch.prefill_batch(plan.spans, host.talker.registry, SHAPE.block_size)
    audio_positions = cloned.is_audio.nonzero()  # fake tensors have no values to find them by
    monkeypatch.setattr(torch.Tensor, "nonzero", lambda self: audio_positions)
    with mode, torch.inference_mode():
        prefill(network, cache, rows)
        patches = network.encode_clip(torch.zeros(30 * 2560))
        state = network.decoder_state_after(torch.zeros(3, 4, 64))
    assert (patches.device.type, state.device.type) == ("cuda", "cuda")
