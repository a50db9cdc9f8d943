"""The device code on fake CUDA tensors: where it runs, what it launches, and its memory."""

from dataclasses import replace

import pytest
import torch

from tests.fake_cuda import FakeGpu, Watch, stage_of
from tests.host import SHAPE, Host
from tests.oracle import LOW
from voxcpm2_talker.cli.bench.source import FULL_SIZE
from voxcpm2_talker.core import batch
from voxcpm2_talker.core.clip_encoder import ENCODER_PATCHES
from voxcpm2_talker.core.eager import prefill_eagerly
from voxcpm2_talker.cuda_graphs.stages import run_stage
from voxcpm2_talker.machine import device
from voxcpm2_talker.model import ops
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.model.kv_cache import CacheShape, bytes_per_position


@pytest.fixture(params=[(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)])
def gpu(model, request):
    dtype, kernels = request.param
    dit = replace(model.config.dit, layers=2)  # the last layer differs from the others
    return FakeGpu(replace(model.config, dtype=dtype, dit=dit), SHAPE, 4, kernels)


@pytest.fixture(scope="module")
def full():
    return FakeGpu(read_config(FULL_SIZE), CacheShape(512, 16, 4096), 256, kernels=True)


def watched(gpu, stage):
    buffers = gpu.prefill if stage.name in ("prefill", "text") else gpu.decode
    with gpu.mode, torch.no_grad(), Watch() as watch:
        run_stage(stage, gpu.model, gpu.cache, buffers)
    return watch


@pytest.mark.parametrize("name", ["whole", "lms", "solver", "vae", "prefill", "text"])
def test_a_stage_never_leaves_the_device(gpu, name):
    assert watched(gpu, stage_of(name, 3, 16)).launches.total() > 20


def test_the_eager_passes_move_their_inputs_to_the_device(gpu, model, prompt, monkeypatch):
    cloned = prompt(ref_audio=LOW, ref_text="one ")
    host = Host.eager(model).add(a=cloned)
    plan = host.plan()
    host.execute(plan)
    rows = batch.prefill_batch(plan.spans, host.talker.registry, SHAPE.block_size)
    audio_positions = cloned.is_audio.nonzero()  # fake tensors have no values to find them by
    monkeypatch.setattr(torch.Tensor, "nonzero", lambda self: audio_positions)
    with gpu.mode, torch.inference_mode():
        prefill_eagerly(gpu.model, gpu.cache, rows)
        patches, _ = gpu.model.encode_clip(torch.zeros(8 * 2560), None)
        state = gpu.model.decoder_state_after(torch.zeros(3, 4, 64))
    assert (patches.device.type, state.device.type) == ("cuda", "cuda")


@pytest.mark.parametrize(
    ("stage", "most"),
    [
        (stage_of("whole", 1, 256), 1174),
        (stage_of("whole", 256, 256), 1525),
        (stage_of("text", 32, 256), 379),
    ],
    ids=str,
)
def test_launches_at_full_size(full, stage, most):
    """One stream's time on a GPU is largely this count. docs/performance.md quotes it."""
    launches = watched(full, stage).launches
    print(launches.total(), "launches:", dict(launches))
    assert launches.total() <= most


@pytest.mark.parametrize(
    ("dtype", "stage", "is_fused"),
    [
        (torch.bfloat16, stage_of("solver", 1), True),
        (torch.bfloat16, stage_of("solver", 2), False),
        (torch.bfloat16, stage_of("solver", 1, adapted=True), False),
        (torch.float32, stage_of("solver", 1), False),
    ],
    ids=str,
)
def test_only_one_plain_stream_in_bfloat16_has_fused_products(model, dtype, stage, is_fused):
    gpu = FakeGpu(replace(model.config, dtype=dtype), SHAPE, 2, kernels=True, ranks=[4])
    assert ("norm_gate" in watched(gpu, stage).launches) == is_fused
    gpu.model.ops.add_product = ops.add_product  # as after a failed check
    assert "norm_gate" not in watched(gpu, stage).launches


def test_the_kernels_spare_most_launches(full):
    plain = FakeGpu(full.model.config, full.cache.shape, 1, kernels=False)
    without, fused = (
        watched(gpu, stage_of("whole", 1, 16)).launches.total() for gpu in (plain, full)
    )
    print(without, "launches without the kernels")
    assert without > 2 * fused


def test_the_workspace_covers_the_peak_at_full_size(full):
    per_row = watched(full, stage_of("whole", 32, 256)).peak / 32
    state = full.decode.decoder_state[0].nbytes
    with full.mode, torch.no_grad(), Watch(stay_on_device=False) as clip:
        full.model.encode_clip(torch.zeros(ENCODER_PATCHES * 2560), None)
    longest_prefill = 4 * watched(full, stage_of("prefill", 256, 256)).peak  # of 1,024 positions
    print(f"{per_row / 2**20:.1f} MiB a row; {clip.peak >> 20} and {longest_prefill >> 20} MiB")
    # Eager code and the graphs' pool each keep a peak. The request and the buffers keep states.
    assert 2 * per_row + 3 * state <= device.ROW_WORKSPACE_BYTES
    assert clip.peak + longest_prefill <= device.FIXED_WORKSPACE_BYTES / 2


@pytest.mark.parametrize(
    ("rows", "least_positions"), [(device.batch_size_for(7_000 << 20, 32), 24_000), (256, 0)]
)
def test_an_8_gb_card(full, monkeypatch, caplog, rows, least_positions):
    weights = sum(t.nbytes for t in (*full.model.parameters(), *full.model.buffers()))
    total, context = 7_800 << 20, 500 << 20
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (total - context - weights, total))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: weights)
    budget = device.cache_budget(torch.device("cuda"), rows)
    assert budget // bytes_per_position(full.model.config) >= least_positions
    assert ("lower --max-num-seqs" in caplog.text) == (budget == 0) == (not least_positions)
