"""The CPU's kernels against plain torch."""

import numba
import pytest
import torch
from numba.core.event import install_recorder

from tests.host import SHAPE, Host
from tests.oracle import LOW, assert_same_audio
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.kernels.cpu import lm_layers, local_layers, operators, vae
from voxcpm2_talker.kernels.cpu.matmul.forms import forms_here
from voxcpm2_talker.kernels.cpu.operators import OPERATORS
from voxcpm2_talker.kernels.install import install, install_kernels
from voxcpm2_talker.model import ops

CPU = torch.device("cpu")
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_matches(name, *args):
    got, want = OPERATORS[name](*args), getattr(ops, name)(*args)
    step = 2e-2 if args[0].dtype == torch.bfloat16 else 1e-4
    torch.testing.assert_close(got, want, rtol=step, atol=step)


@both_dtypes
def test_all_pass_the_start_up_check(dtype):
    model = load_checkpoint(DEMO_FOLDER, CPU, dtype)
    verdicts = install_kernels(model, 16)
    assert set(verdicts) >= set(OPERATORS) and not any(verdicts.values())
    assert vars(model.ops) == vars(ops.Ops()) | OPERATORS


@both_dtypes
@pytest.mark.parametrize("width", [3, 16, 1024, 2501])
def test_widths_that_do_not_fill_a_vector(dtype, width):
    x = normal(2, 11, width, dtype=dtype)[:, 7:]  # as the DiT's last layer gives it
    update, weight = normal(2, 4, width, dtype=dtype), normal(width, dtype=dtype)
    assert_matches("add_norm", x, update, 0.3, weight, 1e-5)
    assert_matches("gate", 100 * normal(3, 2 * width, dtype=dtype))


def test_sums_round_to_the_very_bits_that_torch_gives():
    x, update = normal(64, 1024, dtype=torch.bfloat16), normal(1, 64, 1024).bfloat16()[0]
    args = x, update, 0.26, torch.ones_like(x[0]), 1e-5
    assert torch.equal(OPERATORS["add_norm"](*args)[0], ops.add_norm(*args)[0])


@both_dtypes
@pytest.mark.parametrize(("tokens", "first", "count"), [(11, 0, 11), (11, 7, 4), (5, 0, 1)])
@pytest.mark.parametrize("has_rope", [True, False])
def test_short_attention_with_the_published_heads(dtype, tokens, first, count, has_rope):
    rotation = normal(2, tokens, 1, 128) if has_rope else (None, None)
    qkv = 3 * normal(3, tokens, 20, 128, dtype=dtype)
    assert_matches("attend_short", qkv, *rotation, 2, first, count)


@both_dtypes
def test_a_solver_step_keeps_each_row_to_itself(dtype):
    x, velocities = normal(4, 4, 64, dtype=dtype), normal(4, 2, 4, 64, dtype=dtype)
    velocities[0, 1], velocities[1:3, 0, 0, 0] = 0, torch.nan
    settings = torch.tensor([[2, 1, 1], [2, 1, 0], [2, 1, 0], [1.3, 2, 1]])
    steps = torch.tensor([[0.125, 0.6, 1], [0, 0, 9], [0.125, 0.6, 1], [0.375, 0.7, 3]])
    args, step = (x, velocities, settings, steps), 2e-2 if dtype == torch.bfloat16 else 1e-5
    ours, theirs = (normal(4, 2, 4, 64, dtype=dtype).flip(0) for _ in range(2))
    got, want = OPERATORS["solver_step"](ours, *args), ops.solver_step(theirs, *args)
    torch.testing.assert_close((got, ours), (want, theirs), rtol=step, atol=step, equal_nan=True)
    assert torch.equal(got[1], x[1]), "a row past its grid's end stays put"
    assert got.isfinite().flatten(1).all(1).tolist() == [True, True, False, True]


@pytest.mark.parametrize("channels", [32, 12, 3])
def test_the_snake_over_many_turns(channels):
    assert_matches("snake", 30 * normal(2, 500, channels), normal(channels) + 0.1)


@both_dtypes
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf])
def test_a_non_finite_value_stays_visible_and_in_its_row(dtype, poison):
    x = normal(3, 5, 20, 128, dtype=dtype)
    x[1, 0, 0, 0] = poison
    results = [
        OPERATORS["add_norm"](x, x, 1.0, torch.ones_like(x[0, 0, 0]), 1e-5)[1],
        OPERATORS["gate"](x),
        OPERATORS["attend_short"](x, None, None, 2, 0, 5),
        OPERATORS["snake"](x.float(), torch.ones(128)),
    ]
    for result in results:
        assert result.isfinite().flatten(1).all(1).tolist() == [True, False, True]


WHOLE = [(1, 4, 64), (3, 300, 256), (1, 2500, 32)]
FOLDED = [(2, 4, 12), (3, 2000, 6), (1, 40_000, 2), (2, 16, 1), (2, 302, 24)]
UNFOLDABLE = (2, 51, 4)


@pytest.mark.parametrize(("rows", "frames", "channels"), [*WHOLE, *FOLDED, UNFOLDABLE])
@pytest.mark.parametrize("dilation", [1, 9])
def test_the_spread_across_the_seams_of_its_runs(rows, frames, channels, dilation):
    past, x = normal(rows, 6 * dilation + 1, channels)[:, 1:], normal(rows, frames, channels)
    alpha, taps = normal(channels).abs() + 0.5, normal(7, channels)
    kept, wanted = torch.zeros(2, rows, 6 * dilation + 2, channels)[:, :, 2:]
    for after in (alpha.flip(0), None):
        args = past, x, alpha, taps, taps[0], after
        got, want = OPERATORS["spread"](kept, *args), ops.spread(wanted, *args)
        torch.testing.assert_close((got, kept), (want, wanted), rtol=1e-4, atol=1e-4)


def test_a_non_finite_value_in_a_narrow_signal_stays_in_its_row_and_channel():
    past, x, ones = normal(3, 18, 4), normal(3, 64, 4), torch.ones(7, 4)
    x[1, 0, 2] = x[1, -1, 2] = torch.nan
    out = OPERATORS["spread"](past.clone(), past, x, ones[0], ones, ones[0], ones[0])
    assert out.isnan().any(1).nonzero().tolist() == [[1, 2]]


def test_the_start_up_check_reaches_narrow_signals(monkeypatch):
    monkeypatch.setattr(vae, "_repeated", lambda weight, fold: weight.numpy().repeat(fold, -1))
    verdicts = install(load_checkpoint(DEMO_FOLDER, CPU, None), 16, OPERATORS)
    assert verdicts["snake"] == verdicts["spread"] == "it differs from plain torch"


@both_dtypes
def test_paged_attention_with_the_published_heads(dtype):
    cache, blocks = normal(2, 640, 2, 128, dtype=dtype), torch.arange(40).flip(0).view(2, 20).int()
    q = 3 * normal(2, 16, 128, dtype=dtype)
    for positions in ([0, 319], [15, 16]):
        assert_matches("attend_paged", cache, q, torch.tensor(positions), blocks, 16)


@pytest.mark.parametrize("wrong", [-1, 64])
def test_an_index_outside_the_cache_is_an_error(wrong):
    cache, index, first = normal(2, 64, 2, 32), torch.tensor([wrong]), torch.tensor([0])
    with pytest.raises(IndexError):
        OPERATORS["store"](cache, index, normal(1, 8, 32), None, None)
    for positions, block in ((index, first), (first, index)):
        with pytest.raises(IndexError):
            OPERATORS["attend_paged"](cache, normal(1, 4, 32), positions, block.view(1, 1), 16)


@pytest.fixture
def fusable():
    model = load_checkpoint(DEMO_FOLDER, CPU, torch.bfloat16)
    if not local_layers.fuse_local(model.feat_decoder.estimator.decoder):
        pytest.skip("a library makes this CPU's bfloat16 products")
    return model


@pytest.mark.parametrize("rows", [1, 2, 50])
@torch.inference_mode()
def test_whole_layers_give_the_bits_of_their_parts(fusable, rows):
    install_kernels(fusable, 16)
    dit = fusable.feat_decoder.estimator
    x = normal(rows, 11, 128, dtype=torch.bfloat16)
    got, dit.decoder.fused = dit.decoder.fused(x, dit.wanted, dit.decoder.first_qkv(x)), None
    assert torch.equal(got, dit.decoder(x, dit.wanted))
    assert torch.equal(x, normal(rows, 11, 128, dtype=torch.bfloat16))


@pytest.mark.skipif(not forms_here(), reason="this CPU has no form of our products")
@pytest.mark.parametrize("rows", [1, 50])
@torch.inference_mode()
def test_small_layers_run_whole_though_their_parts_stay_with_torch(rows):
    install_kernels(model := load_checkpoint(DEMO_FOLDER, CPU, None), 16)
    dit, x = model.feat_decoder.estimator, normal(rows, 11, 128)
    assert not any(linear.packed for linear in dit.decoder.layers[0].linears())
    got, dit.decoder.fused = dit.decoder.fused(x, dit.wanted, dit.decoder.first_qkv(x)), None
    torch.testing.assert_close(got, dit.decoder(x, dit.wanted), rtol=1e-4, atol=1e-4)


def test_wrong_layers_do_not_serve(fusable, monkeypatch):
    for module in (local_layers, lm_layers):
        monkeypatch.setattr(module, "_layers", lambda *args: None)
    verdicts = install_kernels(fusable, 16)
    assert verdicts["dit_layers"] == verdicts["base_lm_layers"] == "it differs from plain torch"
    assert fusable.feat_decoder.estimator.decoder.fused is fusable.base_lm.fused is None


@pytest.mark.skipif(not forms_here(), reason="this CPU has no form of our products")
@pytest.mark.parametrize("quantization", [None, "int8", "int4"])
def test_whole_layers_change_no_bit_of_a_generation(prompt, quantization):
    model = load_checkpoint(DEMO_FOLDER, CPU, torch.bfloat16, quantization)
    install_kernels(model, SHAPE.block_size)
    prompts = {"a": prompt(), "b": prompt("Other words", seed=1, solver="ab2", cfg_interval=2)}
    whole = Host.eager(model).add(**prompts).run()
    local = model.feat_encoder.encoder, model.feat_decoder.estimator.decoder
    for network in (model.base_lm, model.residual_lm, *local):
        assert network.fused
        network.fused = None
    by_parts = Host.eager(model).add(**prompts).run()
    for req_id in prompts:
        assert torch.equal(whole.jobs[req_id].audio, by_parts.jobs[req_id].audio)


@pytest.mark.parametrize("name", operators.KERNELS)
def test_the_start_up_check_reaches_each_kernel_past_its_guard(monkeypatch, name):
    monkeypatch.setitem(operators.KERNELS, name, (lambda *_: 1 / 0, operators.KERNELS[name][1]))
    model = load_checkpoint(DEMO_FOLDER, CPU, None)
    assert "ZeroDivisionError" in install(model, 16, {name: operators._where_it_fits(name)})[name]


@pytest.mark.parametrize(
    ("dtype", "quantization"), [(torch.bfloat16, None), (None, "int8"), (None, "int4")]
)
def test_our_products_need_no_new_build_either(prompt, dtype, quantization):
    model = load_checkpoint(DEMO_FOLDER, CPU, dtype, quantization)
    install_kernels(model, SHAPE.block_size)
    prompts = {"a": prompt(), "b": prompt(ref_audio=LOW, ref_text="one ", inference_timesteps=3)}
    with install_recorder("numba:compiler_lock") as builds:
        host = Host.eager(model).add(**prompts).run()
    assert not builds.buffer and all(job.chunks for job in host.jobs.values())


def test_generations_equal_plain_torch_and_need_no_new_build(tiny, prompt):
    plain, fast = (load_checkpoint(tiny, CPU, None) for _ in range(2))
    prompts = {"a": prompt(), "b": prompt(ref_audio=LOW, ref_text="one ", inference_timesteps=3)}
    install_kernels(fast, SHAPE.block_size)
    with install_recorder("numba:compiler_lock") as builds:  # loading from its cache takes it too
        got = Host.eager(fast).add(**prompts).run()
        assert not builds.buffer
        numba.njit(lambda: 1)()
        assert builds.buffer, "or this test could not see a build"
    want = Host.eager(plain).add(**prompts).run()
    for req_id in prompts:
        assert_same_audio(got.jobs[req_id].audio, want.jobs[req_id].audio)
