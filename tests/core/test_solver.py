"""The solvers' arithmetic, and that each request's solver state is its own."""

from dataclasses import replace

import pytest
import torch

from tests.host import SHAPE, Host
from tests.oracle import decibels
from tests.recorder import Recorder
from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.model import ops
from voxcpm2_talker.model.grids import first_grid_row, step_table, time_grids
from voxcpm2_talker.model.lora import PLAIN
from voxcpm2_talker.presets import REALTIME
from voxcpm2_talker.solver import evaluations

MIX = {
    "exact": {},
    "fast": {"solver": "ab2", "inference_timesteps": 8},
    "reusing": {"solver": "ab2", "inference_timesteps": 7, "cfg_interval": 2},
    "rarely": {"inference_timesteps": 12, "cfg_interval": 3, "cfg_value": 3},
    "unguided": {"solver": "ab2", "inference_timesteps": 5, "cfg_value": 1},
}


def by_the_book(model, x, context, solver="euler", inference_timesteps=10, **guidance):
    """Solves one patch in float64, from the definitions, with both branches at every evaluation."""
    cfg_value, interval = guidance.get("cfg_value", 2), guidance.get("cfg_interval", 1)
    even = torch.linspace(1, 0, inference_timesteps + 1, dtype=torch.float64)
    times = (2 * even + torch.cos(torch.pi / 2 * even) - 1)[1:]
    dit, last, x = model.feat_decoder.estimator, None, x.double()
    for number, (time, size) in enumerate(zip(times[:-1], -times.diff(), strict=True)):
        time_embedding = dit.time_embeddings(time.float().view(1), size.float().view(1), PLAIN)
        own, other = dit(x.float(), context, time_embedding, PLAIN)[0].double()
        if number % interval == 0:
            base = other * (own * other).sum() / other.square().sum()
            added = (cfg_value - 1) * (own - base)
        direction = own + added
        smooth = direction if interval == 1 else own
        if solver == "ab2" and last:
            direction = direction + size / (2 * last[1]) * (smooth - last[0])
        x, last = x - size * direction, (smooth, size)
    return x[0]


def first_patch(model, prompt):
    """Returns the patch, and the noise and the context from which it was solved."""
    host = Host.eager(model).add(a=prompt)
    host.step(evaluations=1)
    state = host.talker.registry["a"]
    noise, context = torch.from_numpy(state.noise.ready[0]), state.paused.context[None]
    host.step()
    return state.patches[len(prompt)], noise, context


@pytest.mark.parametrize("name", MIX)
@torch.inference_mode()
def test_a_patch_is_solved_as_defined(model, prompt, name):
    got, noise, context = first_patch(model, prompt(**MIX[name]))
    agreements = {
        other: decibels(got.double(), by_the_book(model, noise, context, **MIX[other]))
        for other in MIX
    }
    assert agreements.pop(name) > 80
    assert max(agreements.values()) < 50, "or this test could not tell the settings apart"


def error_of(is_ab2, timesteps):
    """Returns the error in solving dx/dt = x, from where the grid begins to move."""
    times, sizes = time_grids(torch.float32).T
    first = first_grid_row(timesteps)
    x, history = torch.ones(1, 1, 1), torch.full((1, 2, 1, 1), torch.nan)
    settings = torch.tensor([[1.0, 1, is_ab2]])
    for steps in step_table(sizes)[first : first + evaluations(timesteps)]:
        x = ops.solver_step(history, x, x[:, None], settings, steps[None])
    return abs(x.item() - torch.exp(-times[first]).item())


@pytest.mark.parametrize(("is_ab2", "gain"), [(False, 2), (True, 4)])
def test_twice_the_steps_halve_eulers_error_and_quarter_ab2s(is_ab2, gain):
    assert error_of(is_ab2, 20) / error_of(is_ab2, 40) == pytest.approx(gain, rel=0.15)


def test_a_step_that_bfloat16_rounds_away_is_not_divided_by():
    sizes = time_grids(torch.bfloat16)[:, 1]
    moving = sizes[first_grid_row(100) :][: evaluations(100)]
    assert (moving == 0).any()
    assert step_table(sizes).isfinite().all()


def mixed_prompts(prompt):
    return {name: prompt(patches=3, seed=len(name), **options) for name, options in MIX.items()}


@pytest.mark.parametrize("max_evaluations", [None, 1, 3])
def test_every_mix_of_settings_shares_a_batch_and_may_pause(model, prompt, max_evaluations):
    Host.eager(model).add(**mixed_prompts(prompt)).run(
        evaluations=max_evaluations
    ).assert_equal_to_solo()


@pytest.mark.parametrize("done", [1, 2, 3])
def test_a_paused_solve_survives_preemption_and_others_in_its_row(model, prompt, done):
    prompts = mixed_prompts(prompt)
    host = Host.eager(model).add(reusing=prompts.pop("reusing"))
    host.step(evaluations=done)
    host.preempt("reusing")
    host.add(**prompts).step(only=prompts)
    host.run().assert_equal_to_solo()


@pytest.fixture(scope="module")
def recorded(model):
    talker, recorder = Talker(model, replace(SHAPE, max_length=64), 6, REALTIME.solver), Recorder()
    talker.runner.capture(recorder)
    assert not talker.runner.graphs.rejected
    return talker, recorder


@pytest.mark.parametrize("max_evaluations", [None, 2])
def test_the_mix_replays_and_reads_no_history_of_an_earlier_step(recorded, prompt, max_evaluations):
    talker, _ = recorded
    host = Host(talker).add(**mixed_prompts(prompt))
    while host.live or host.finished:
        talker.runner.graphs.buffers.history.fill_(torch.nan)
        host.step(evaluations=max_evaluations)
    host.assert_equal_to_solo()
    assert talker.runner.eager_steps == 0


def test_the_presets_step_is_one_graph(recorded, prompt):
    talker, recorder = recorded
    options = {name: getattr(REALTIME.solver, name) for name in MIX["reusing"]}
    host = Host(talker).add(a=prompt(patches=2, **options), b=prompt(patches=2, **options))
    before = recorder.replays
    host.run().assert_equal_to_solo()
    assert recorder.replays == before + 2


@pytest.mark.parametrize(
    ("names", "want"),
    [
        (["unguided"], [1, 1, 1, 1]),
        (["reusing"], [2, 1, 2, 1, 2, 1]),
        (["reusing", "unguided"], [4, 2, 4, 2, 2, 1]),
        (["reusing", "fast"], [4, 4, 4, 4, 4, 4, 2]),
    ],
)
def test_the_dit_runs_only_the_branches_that_a_row_needs(model, prompt, names, want):
    sequences = []
    dit = model.feat_decoder.estimator.decoder
    with dit.register_forward_pre_hook(lambda _, args: sequences.append(len(args[0]))):
        Host.eager(model).add(**{name: prompt(**MIX[name]) for name in names}).step()
    assert sequences == want


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "heun"}, "solver must be euler or ab2, not 'heun'"),
        ({"solver": ["ab2"]}, "solver must be euler or ab2"),
        ({"solver": ""}, "solver must be euler or ab2"),
        ({"cfg_interval": 0}, "cfg_interval must be a whole number from 1"),
        ({"cfg_interval": 1.5}, "cfg_interval must be a whole number from 1"),
    ],
)
def test_a_bad_setting_is_refused_by_name(options, message):
    with pytest.raises(RequestError, match=message):
        Request("One.", **options)


@pytest.mark.parametrize("bad", [{"solver": "heun"}, {"cfg_interval": 0}])
def test_a_bad_setting_that_reaches_the_talker_ends_only_its_request(model, prompt, bad):
    host = Host.eager(model).add(good=prompt(), bad=replace(prompt(), **bad))
    assert next(iter(bad)) in host.step()["bad"].error
    host.run().assert_equal_to_solo("good")
