"""Without graphs, a CPU takes prefill rows and decode rows through the LMs together."""

from dataclasses import replace

import pytest
import torch

from tests.host import Host
from tests.oracle import LOW, assert_same_audio
from voxcpm2_talker.core.ledger import NOT_ITS_PAST
from voxcpm2_talker.model.kv_cache import RunAttention


@pytest.fixture
def passes(model, monkeypatch):
    """Records the number of rows in each pass through the LMs."""
    counts, run = [], model.run_lms
    monkeypatch.setattr(model, "run_lms", lambda *a: counts.append(len(a[0])) or run(*a))
    return counts


@pytest.fixture
def host(model, prompt):
    """Two requests decode with different counts of solver steps, so that their rows get sorted."""
    host = Host.eager(model).add(a=prompt(inference_timesteps=3), b=prompt("Other"))
    host.step()
    return host


def test_a_lone_prompt_and_its_last_position_take_one_pass(model, prompt, passes):
    Host.eager(model).add(a=prompt(patches=2)).run()
    assert passes == [len(prompt()), 1]


def test_only_a_shared_clip_has_a_pass_of_its_own(host, prompt, passes):
    plain, cloned, long = prompt(), prompt(ref_audio=LOW), prompt("x" * 50)
    host.add(plain=plain, cloned=cloned, long=long).step(limit=30)
    assert passes == [16, 2 + len(plain) + len(cloned) - 16 + 30]


def test_the_audio_is_that_of_separate_passes(model, prompt):
    def run(host):
        host.add(a=prompt(inference_timesteps=3), b=prompt("Other")).step()
        host.add(c=prompt(ref_audio=LOW, ref_text="a ", mode="ref_continuation")).step(limit=20)
        host.preempt("b")
        return host.run().jobs

    apart = Host.eager(model)
    apart.talker._run_together = lambda spans, evaluations: None
    together = run(Host.eager(model))
    for req_id, job in run(apart).items():
        assert_same_audio(together[req_id].audio, job.audio)


def test_a_prefill_that_raises_leaves_the_others_their_very_samples(
    host, model, prompt, monkeypatch
):
    quiet = Host.eager(model).add(**{i: job.prompt for i, job in host.jobs.items()}).run()
    with monkeypatch.context() as patch:
        patch.setattr(RunAttention, "__call__", None)
        assert "TypeError" in host.add(new=prompt()).step()["new"].error
    host.run()
    assert all(torch.equal(host.jobs[i].audio, job.audio) for i, job in quiet.jobs.items())


@pytest.mark.parametrize("victim", ["b", "new"])
@pytest.mark.parametrize("fault", ["state", "past"])
def test_the_check_comes_before_the_pass(host, prompt, passes, victim, fault):
    host.add(new=prompt()).step(["new"], limit=5)
    plan = host.plan()
    if fault == "state":
        host.talker.registry.release([victim])
    else:
        blocks = plan.spans[victim].blocks
        plan.spans[victim] = replace(plan.spans[victim], blocks=[host.free[0], *blocks[1:]])
    passes.clear()
    error = host.execute(plan)[victim].error
    assert ("has no rows" if fault == "state" else NOT_ITS_PAST) in error
    assert sum(passes) == sum(len(s.positions) for i, s in plan.spans.items() if i != victim)
    assert host.talker.stats.refused_replays == 1
    host.run().assert_equal_to_solo(*(host.jobs.keys() - {victim}))
