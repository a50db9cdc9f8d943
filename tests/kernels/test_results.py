"""Each Triton kernel against plain torch, and whole generations made with them.

Without a GPU these run in Triton's interpreter, which has to be chosen before Triton is imported.
One test therefore starts the others in a process of their own.
"""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from triton.runtime import interpreter

from tests.host import SHAPE, Host
from tests.kernels.launches import noting_builds
from tests.oracle import assert_same_audio
from tests.recorder import Recorder
from voxcpm2_talker import Request
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.kernels.cuda import common, paged, vae, vae_products
from voxcpm2_talker.kernels.cuda.operators import OPERATORS
from voxcpm2_talker.kernels.install import install, without_tf32
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.model import ops
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.model.flow import DiT
from voxcpm2_talker.model.fused_layers import run_fused

DEVICE = pick_device()
CAN_RUN = DEVICE.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
runs_kernels = pytest.mark.skipif(not CAN_RUN, reason="run by test_in_the_interpreter")


@pytest.mark.skipif(CAN_RUN, reason="the other tests run in this process")
def test_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    env = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0 and " passed, 1 skipped" in done.stdout, done.stdout[-8000:]


@pytest.fixture(autouse=True)
def without_unread_checks(monkeypatch):
    """Turns off the interpreter's 64-bit repeat of each integer sum, read only when debugging."""
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))


@pytest.fixture(autouse=True)
def with_one_patching_a_launch(monkeypatch):
    """Stops the interpreter from patching Triton's language anew at each call of our helpers."""
    call = interpreter.InterpretedFunction.__call__

    def call_directly(self, *args, **kwargs):
        is_ours = self.fn.__module__.startswith("voxcpm2_talker")
        return self.rewrite()(*args, **kwargs) if is_ours else call(self, *args, **kwargs)

    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call_directly)


@pytest.fixture(autouse=True)
def with_an_exact_reference():
    """Turns off TF32, with which plain torch on a GPU would err by more than a kernel may."""
    with without_tf32():
        yield


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE)


def assert_matches(name, *args):
    mine, theirs = args[0].clone(), args[0].clone()
    got, want = OPERATORS[name](mine, *args[1:]), getattr(ops, name)(theirs, *args[1:])
    torch.testing.assert_close((got, mine), (want, theirs), rtol=1e-4, atol=1e-4, equal_nan=True)


@runs_kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_all_pass_the_start_up_check(dtype):
    model = load_checkpoint(DEMO_FOLDER, DEVICE, dtype)
    assert install(model, 16, OPERATORS) == dict.fromkeys(vars(model.ops))
    assert vars(model.ops) == OPERATORS


@runs_kernels
@pytest.mark.parametrize("width", [96, 1024, 2500])
def test_widths_that_do_not_fill_a_tile(width):
    x = normal(2, 11, width)[:, 7:]  # as the DiT's last layer gives it
    assert_matches("add_norm", x, normal(2, 4, width), 1.0, normal(width), 1e-5)
    assert_matches("gate", 30 * normal(3, 2 * width))


@runs_kernels
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 5e-3)])
@torch.inference_mode()
def test_the_fused_layers_equal_the_dits_own(monkeypatch, dtype, tolerance):
    """No width fills its tiles. float16 stands in for the tensor cores' bfloat16."""
    monkeypatch.setattr(common, "capability", lambda device: (8, 0))
    config = read_config(DEMO_FOLDER)
    sizes = replace(config.dit, hidden=72, ffn=40, layers=2, scale_depth=0.7)
    dit = DiT(replace(config, dit=sizes), ops.Ops()).to(DEVICE)
    random = torch.Generator().manual_seed(0)
    for weight in dit.parameters():
        scale = weight.shape[1] ** -0.5 if weight.dim() == 2 else 1
        weight.data = (scale * torch.randn(weight.shape, generator=random)).to(DEVICE, dtype)
    x = 3 * normal(2, dit.decoder.length, sizes.hidden).to(dtype)
    want = dit.out_proj(dit.decoder(x, dit.wanted))
    vars(dit.decoder.ops).update(OPERATORS)
    got = run_fused(dit.decoder, dit.out_proj, x, dit.wanted)
    torch.testing.assert_close(got, want, rtol=tolerance, atol=2 * tolerance)


@runs_kernels
@pytest.mark.parametrize(("tokens", "first", "count"), [(11, 0, 11), (11, 7, 4), (5, 0, 1)])
@pytest.mark.parametrize("has_rope", [True, False])
def test_short_attention_with_the_published_heads(tokens, first, count, has_rope):
    rotation = normal(2, tokens, 1, 128) if has_rope else (None, None)
    assert_matches("attend_short", normal(1, tokens, 20, 128), *rotation, 2, first, count)


@runs_kernels
def test_short_attention_with_a_group_that_fills_no_tile():
    assert_matches("attend_short", normal(2, 11, 10, 32), *normal(2, 11, 1, 32), 2, 7, 4)


def long_and_short_rows():
    positions = torch.tensor([400, 70, 0], device=DEVICE)
    blocks = torch.arange(3 * 26, dtype=torch.int32, device=DEVICE).view(3, 26)
    return normal(2, blocks.numel() * 16, 1, 32), 3 * normal(3, 3, 32), positions, blocks, 16


@runs_kernels
@pytest.mark.parametrize("rows", [512, 200, 128])
def test_paged_attention_in_the_fewer_parts_of_a_large_batch(monkeypatch, rows):
    monkeypatch.setattr(paged, "PROGRAMS", paged.PROGRAMS * 3 // rows)
    assert_matches("attend_paged", *long_and_short_rows())


def spoilt_memory(like, *size, **how):
    fresh = like.new_zeros(*size, **how)
    return fresh.fill_(torch.nan) if fresh.is_floating_point() else fresh


@runs_kernels
def test_paged_attention_owes_nothing_to_other_rows_or_to_fresh_memory(monkeypatch):
    cache, q, positions, blocks, size = long_and_short_rows()
    want = paged.attend_paged(cache, q, positions, blocks, size)[1]
    q[0], positions[0], positions[2] = torch.nan, 3, 90
    monkeypatch.setattr(torch.Tensor, "new_empty", spoilt_memory)
    assert torch.equal(paged.attend_paged(cache, q, positions, blocks[:, :6], size)[1], want)


@runs_kernels
def test_the_attention_of_tensor_cores(monkeypatch):
    """Runs in float16, since the interpreter cannot multiply bfloat16."""
    monkeypatch.setattr(common, "capability", lambda device: (8, 0))
    cache, q, *table = long_and_short_rows()
    short = normal(1, 11, 20, 128).half(), *normal(2, 11, 1, 128) / 2, 2, 7, 4
    for name, args in ("attend_short", short), ("attend_paged", (cache.half(), q.half(), *table)):
        got, want = OPERATORS[name](*args), getattr(ops, name)(*args)
        torch.testing.assert_close(got, want, rtol=5e-3, atol=5e-3)


@runs_kernels
@pytest.mark.parametrize("block_size", [4, 16, 24])
def test_paged_attention_at_the_edges_of_blocks_and_tiles(block_size):
    positions = torch.tensor([0, 15, 16, 63, 64, 128, 299], device=DEVICE)
    width = 300 // block_size + 2
    blocks = torch.arange(7 * width, device=DEVICE).flip(0).view(width, 7).T.contiguous()
    cache = normal(2, blocks.numel() * block_size, 2, 128)
    for own, position in zip(ops.slots_of(blocks, block_size), positions, strict=True):
        cache[:, own[position + 1 :]] = torch.nan
    table = blocks.int()[:, :-1]  # narrower than its buffer
    assert_matches("attend_paged", cache, 3 * normal(7, 16, 128), positions, table, block_size)
    slots = torch.tensor([9, 0, 400], device=DEVICE)
    assert_matches("store", cache, slots, normal(3, 20, 128), *normal(2, 3, 1, 128))


@runs_kernels
@pytest.mark.parametrize(("frames", "dilation"), [(4, 1), (32, 9), (700, 3)])
@pytest.mark.parametrize(("channels", "offset"), [(6, 3), (8, 3), (8, 4)])
def test_the_vae_kernels_with_less_and_more_input_than_past(frames, dilation, channels, offset):
    x, alpha = normal(2, frames, channels), normal(channels).abs() + 0.1
    past = normal(2, 500).narrow(1, offset, 6 * channels * dilation).unflatten(1, (-1, channels))
    weights = normal(7, channels), normal(1, channels)[0]
    assert_matches("depthwise", x, past, *weights, alpha)
    assert_matches("spread", torch.zeros_like(past), past, x, alpha.flip(0), *weights, alpha)
    assert_matches("snake", 30 * x, alpha)


@runs_kernels
@pytest.mark.parametrize(("frames", "channels"), [(1, 2), (45, 100)])
def test_the_vae_products_across_rows_and_tiles(frames, channels):
    x, past = normal(3, frames, channels), normal(3, 5, channels)[:, 2:3]
    square, wide = normal(channels, channels), normal(2 * channels, 2 * channels)
    assert_matches("mix", x, square, normal(channels), x.flip(0), ops.EXACT)
    assert_matches("upsample", x, past, wide, normal(2 * channels), ops.EXACT)


@runs_kernels
def test_tf32_rounds_without_bias_and_keeps_a_nan():
    x, weight, zeros = normal(2, 30, 64).abs(), normal(64, 64).abs(), 0 * normal(2, 30, 64)
    x[1, 0, 0].view(torch.int32).fill_(0x7FFFFFFF)  # the NaN that a GPU makes
    args = x, weight, zeros[0, 0], zeros, ops.TF32
    got, want = OPERATORS["mix"](*args), ops.mix(*args)
    assert torch.equal(got.isnan(), want.isnan())
    assert (got / want - 1).nanmean().abs() < 5e-5  # cutting the factors short gives 7e-4


@runs_kernels
def test_generations_equal_plain_torch_and_need_no_new_build(monkeypatch):
    if DEVICE.type == "cpu":  # the interpreter pays for each operation, whatever its size
        monkeypatch.setattr(vae, "RUN", 2)
        monkeypatch.setattr(vae, "LANES", 4096)
        monkeypatch.setattr(vae_products, "TILE", 512)
        monkeypatch.setattr(vae_products, "DEPTH", 32)
    plain, fast = (load_checkpoint(DEMO_FOLDER, DEVICE, None) for _ in range(2))
    clip = 0.3 * np.sin(np.arange(2_000) / 20), 16_000
    options = {"max_new_tokens": 2, "inference_timesteps": 2, "seed": 0}
    reusing = options | {"solver": "ab2", "inference_timesteps": 3, "cfg_interval": 2}
    requests = Request("one", **options), Request("two", ref_audio=clip, ref_text="a ", **reusing)
    builder = PromptBuilder(DEMO_FOLDER, SHAPE.max_length)
    prompts = dict(zip("ab", map(builder.build, requests), strict=True))
    with noting_builds(run=True) as at_start_up:
        install(fast, SHAPE.block_size, OPERATORS)
    with noting_builds(run=True) as in_requests:
        got = Host.eager(fast).add(**prompts).run()
    want = Host.eager(plain).add(**prompts).run()
    for req_id in prompts:
        assert_same_audio(got.jobs[req_id].audio, want.jobs[req_id].audio)
    assert len(in_requests) >= len(OPERATORS) and in_requests <= at_start_up


@runs_kernels
@torch.inference_mode()
def test_a_recorded_kernel_reads_its_inputs_and_writes_the_cache_at_replay():
    cache, slots, qkv = normal(2, 8, 2, 32), torch.tensor([1], device=DEVICE), normal(1, 8, 32)
    replay = Recorder()(lambda: OPERATORS["store"](cache, slots, qkv, None, None))
    assert torch.equal(cache, normal(2, 8, 2, 32))
    slots.fill_(5)
    replay()
    assert torch.equal(cache[:, 5].flatten(0, 1), qkv[0, 4:])
