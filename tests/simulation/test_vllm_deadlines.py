"""vLLM's scheduler does what the policy chooses."""

from functools import partial

import pytest

from tests.host import Host
from tests.oracle import assert_same_audio
from tests.simulation.clockwork import CPU
from tests.simulation.conftest import SHAPE
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.scheduling.deadline import Deadline


@pytest.fixture
def host_of(vllm_omni, endless, model):
    from tests.simulation.vllm_host import VllmHost, vllm_config

    def make(rows, **leads):
        talker, plans = Talker(model, SHAPE, rows), []
        talker.costs, step = CPU, talker.step
        talker.step = lambda plan: plans.append(plan) or step(plan)
        host = VllmHost(vllm_config(endless, SHAPE, rows), talker)
        for name, lead in leads.items():
            host.deadlines[name] = None if lead is None else Deadline(name, 0, float(lead), 0.16)
        host.step()  # which brings the costs
        return host, plans

    return make


def finish(host, model):
    for _ in range(500):
        host.step()
        if not host.live:
            break
    for job in host.jobs.values():
        assert_same_audio(job.audio, Host.eager(model).add(a=job.prompt).run().jobs["a"].audio)


def test_more_streams_than_rows_take_turns_and_keep_their_blocks(host_of, model, prompt):
    host, _ = host_of(2, a=0, b=0, c=0, d=0)
    host.add(**{name: prompt(name, 4) for name in "abcd"})
    for _ in range(4):
        host.step()
    assert [len(job.chunks) for job in host.jobs.values()] == [2] * 4
    assert len(host.running) == 4
    finish(host, model)


def test_a_stream_goes_first_and_a_long_solve_is_spread(host_of, model, prompt):
    host, plans = host_of(4, slow=None, live=0)
    host.add(slow=prompt("a", 1, inference_timesteps=100)).step()
    assert 0 < plans[-1].evaluations < 96 and not host.jobs["slow"].chunks
    host.add(live=prompt("b", 4)).step()
    assert list(plans[-1].spans) == ["live"] and host.jobs["live"].chunks
    finish(host, model)


def test_a_stream_that_is_far_ahead_gives_up_its_row(host_of, model, prompt):
    host, _ = host_of(1, ahead=5, book=None)
    host.add(ahead=prompt("a", 4)).step()
    host.add(book=prompt("b", 3))
    for _ in range(3):
        host.step()
    assert host.live == host.running == ["ahead"] and len(host.jobs["ahead"].chunks) == 1
    finish(host, model)


def test_a_stream_takes_its_blocks_from_the_background(host_of, model, prompt):
    host, plans = host_of(4, a=None, b=None, live=0)
    long = partial(prompt, "x" * 38, 6)
    host.add(a=long(), b=long())
    while not host.jobs["b"].chunks:
        host.step()
    host.add(live=long()).step()
    assert "live" in plans[-1].spans and "b" not in host.running
    finish(host, model)


@pytest.mark.parametrize("threshold", [None, 30])
def test_a_prefill_is_paced_unless_the_operator_sets_the_pace(host_of, prompt, threshold):
    host, plans = host_of(4, playing=0, new=0)
    host.add(playing=prompt("x" * 20)).step()
    assert len(plans[-1].spans["playing"].positions) == 22, "alone, a prompt goes in whole"
    host.scheduler.deadline_scheduler.jobs["playing"].playback.runs_out_at = 0
    host.add(new=prompt("x" * 40)).step(limit=threshold)
    sizes = {name: len(span.positions) for name, span in plans[-1].spans.items()}
    assert sizes == {"playing": 1, "new": threshold or int(CPU.quantum / 6 / CPU.text_position)}
