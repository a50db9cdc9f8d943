"""One patch's solve may take several steps, and its audio stays the same."""

import pytest
import torch

from tests.host import SHAPE, Host
from tests.recorder import Recorder
from voxcpm2_talker.core.talker import Talker


@pytest.fixture
def lm_passes(model, monkeypatch):
    passes, run = [], model.run_lms
    monkeypatch.setattr(model, "run_lms", lambda *args: passes.append(1) or run(*args))
    return passes


@pytest.mark.parametrize("evaluations", [1, 4, 8])
def test_the_samples_are_those_of_whole_steps(model, prompt, evaluations):
    prompts = {"a": prompt(patches=3), "b": prompt("Other", patches=3, seed=2)}
    whole = Host.eager(model).add(**prompts).run()
    spread = Host.eager(model).add(**prompts).run(evaluations=evaluations)
    for name in prompts:
        assert torch.equal(spread.jobs[name].audio, whole.jobs[name].audio)


def test_the_lms_run_once_for_a_patch(model, prompt, lm_passes):
    host = Host.eager(model).add(a=prompt(patches=2))
    made = [host.step(evaluations=4)["a"].audio is not None for _ in range(6)]
    assert made == [False, False, True] * 2
    assert len(lm_passes) == 2


@pytest.mark.parametrize("limit", [None, 1])
def test_a_request_that_is_preempted_in_mid_solve_writes_its_position_again(model, prompt, limit):
    host = Host.eager(model).add(a=prompt(patches=4))
    host.step()
    host.step(evaluations=2)
    host.preempt("a")
    host.run(limit).assert_equal_to_solo()


def test_a_block_that_changed_hands_in_mid_solve_is_written_again(model, prompt):
    host = Host.eager(model).add(a=prompt(patches=8))
    job = host.jobs["a"]
    while not job.chunks or (job.length - 1) % SHAPE.block_size:
        host.step()
    host.step(evaluations=2)
    job.blocks[-1] = host.free.pop()
    host.run().assert_equal_to_solo()


def test_a_row_near_its_end_may_pad_the_longest_solve(model, prompt):
    """Five rows replay the graph of six, so the sixth goes on being evaluated."""
    talker = Talker(model, SHAPE, 6)
    talker.runner.capture(Recorder())
    host = Host(talker).add(ahead=prompt(patches=1, inference_timesteps=50))
    host.step(evaluations=47)
    host.add(**{name: prompt(patches=1, inference_timesteps=100) for name in "abcde"}).run()
    host.assert_equal_to_solo("ahead")
    assert talker.runner.eager_steps == 0


def test_start_up_measures_every_part_and_touches_no_block(model):
    talker = Talker(model, SHAPE, 4)
    talker.cache.data.zero_()
    talker.start(graphs=False)
    assert min(talker.costs) > 0 and talker.costs.of_patches(4) > talker.costs.of_patches(1)
    assert not talker.cache.data[:, :, : SHAPE.num_blocks * SHAPE.block_size].any()
