"""The CPU's kernels against plain torch."""

import numba
import pytest
import torch
from numba.core.event import install_recorder

from tests.host import SHAPE, Host
from tests.oracle import LOW, assert_same_audio
from voxcpm2_talker.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.kernels.cpu import operators, pointwise
from voxcpm2_talker.kernels.cpu.operators import OPERATORS
from voxcpm2_talker.kernels.install import install_kernels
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
    assert install_kernels(model, 16) == dict.fromkeys(OPERATORS)
    assert vars(model.ops) == vars(ops.Ops()) | OPERATORS


@both_dtypes
@pytest.mark.parametrize("width", [3, 1024, 2501])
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


def test_the_snake_over_many_turns():
    assert_matches("snake", 30 * normal(2, 500, 6), normal(6) + 0.1)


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


@pytest.mark.parametrize(("threads", "rows", "ours"), [(2, 99, 1), (16, 22, 1), (16, 99, 0)])
def test_torch_keeps_large_calls_on_many_cores(monkeypatch, threads, rows, ours):
    calls = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(pointwise, "_gate", lambda *args: calls.append(args))
    operators.OPERATORS["gate"](normal(rows, 8192))
    assert len(calls) == ours


def test_takes_equal_plain_torch_and_need_no_new_build(endless, prompt):
    plain, fast = (load_checkpoint(endless, CPU, None) for _ in range(2))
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
