"""However a scheduler mixes, splits and preempts requests, each equals its solo run."""

import math
import random
from dataclasses import replace

import pytest
import torch

from tests.host import SHAPE, Host
from tests.oracle import LOW
from voxcpm2_talker.core import talker
from voxcpm2_talker.model.kv_cache import RunAttention
from voxcpm2_talker.step.plan import StepPlan, StepResult


@pytest.fixture
def host(model):
    return Host.eager(model)


def test_short_requests_arrive_while_a_long_one_decodes(host, prompt):
    host.add(long=prompt("A long one.", patches=14)).step()
    for i in range(4):
        host.step()
        results = host.add(**{f"short{i}": prompt("Hi" * (i + 1), 3, seed=i)}).step()
        assert all(result.audio is not None for result in results.values()), "nobody waits"
    host.run().assert_equal_to_solo()
    assert len(host.talker.registry) == 0


@pytest.mark.parametrize("limit", [1, 2, 7, "all but one"])
def test_a_split_prompt(host, prompt, limit):
    cloned = prompt(ref_audio=LOW, ref_text="one ", mode="ref_continuation")
    limit = len(cloned) - 1 if limit == "all but one" else limit
    assert host.add(a=cloned).step(limit=limit) == {"a": StepResult()}
    host.run(limit).assert_equal_to_solo()


@pytest.mark.parametrize("limit", [None, 1, 5])
def test_preemption_loses_and_repeats_nothing(host, prompt, limit):
    host.add(a=prompt(patches=8, ref_audio=LOW, ref_text="one "), b=prompt("Other", patches=8))
    for _ in range(4):
        host.step()
    host.preempt("a")
    host.step(["b"])
    host.run(limit).assert_equal_to_solo()


@pytest.mark.parametrize("seed", range(3))
def test_a_scheduler_that_does_anything(host, prompt, seed):
    rng = random.Random(seed)
    for i in range(40):
        if i % 4 == 0:
            options = {"inference_timesteps": rng.choice([3, 10, 12]), "cfg_value": 1 + i / 20}
            clip = rng.choice([None, LOW])
            host.add(**{f"r{i}": prompt("ab" * (i + 1), 6, seed=i, ref_audio=clip, **options)})
        if host.live and rng.random() < 0.3:
            host.preempt(rng.choice(host.live))
        chosen = rng.sample(host.live, rng.randint(0, len(host.live)))
        host.step(chosen, limit=rng.choice([None, None, 1, 9]))
    host.run().assert_equal_to_solo()
    assert len(host.talker.registry) == 0


def test_only_finished_req_ids_removes_a_state(host, prompt):
    registry = host.talker.registry
    host.add(idle=prompt(), done=prompt(patches=1)).step()
    assert host.jobs["done"].end.finish_reason == "length"
    host.talker.step(StepPlan())
    assert len(registry) == 2, "neither absence nor its last patch removes a state"
    host.talker.step(StepPlan(finished_req_ids={"done", "never seen"}))
    assert registry.get("idle") and not registry.get("done")
    assert len(registry) == 1, "a lookup creates nothing"


def test_an_id_can_finish_and_be_new_in_one_step(host, prompt):
    host.add(a=prompt("Before")).step()
    host.finish("a")
    host.add(a=prompt("After", seed=9)).run().assert_equal_to_solo()


def test_a_live_id_cannot_be_new_again(host, prompt):
    host.add(a=prompt(), b=prompt()).step()
    results = host.execute(replace(host.plan(), new={"a": prompt("Intruder")}))
    assert "still in use" in results["a"].error
    host.run().assert_equal_to_solo("b")


def test_a_stop_head_that_fires_at_once_still_gives_four_patches(host, prompt, monkeypatch):
    monkeypatch.setattr(host.talker.model, "wants_to_stop", lambda base, _: torch.ones(len(base)))
    job = host.add(a=prompt(patches=9)).run().jobs["a"]
    assert (len(job.chunks), job.end.finish_reason) == (4, "stop")


def test_a_context_beyond_the_rope_tables_is_refused_at_start_up(model):
    with pytest.raises(ValueError, match="only 8192 positions"):
        talker.Talker(model, replace(SHAPE, max_length=8193), 1)


def test_nan_ends_one_request(host, prompt):
    host.add(a=prompt(), sick=prompt("Unlucky"), b=prompt("Other")).step()
    host.talker.cache.data[:, :, host.jobs["sick"].blocks[0] * host.shape.block_size] = math.nan
    assert host.step()["sick"] == StepResult.failure("the model produced a non-finite value")
    host.add(heir=prompt("It gets those blocks")).run().assert_equal_to_solo("a", "b", "heir")


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("part", ["patch", "audio"])
def test_one_bad_value_in_either_output_ends_that_request(host, prompt, monkeypatch, part, value):
    def spoiling(patches, state):
        audio, state = decode(patches, state)
        {"patch": patches, "audio": audio}[part][1].view(-1)[-1] = value
        return audio, state

    decode = host.talker.model.audio_vae.decoder.decode
    monkeypatch.setattr(host.talker.model.audio_vae.decoder, "decode", spoiling)
    results = host.add(a=prompt(), sick=prompt(), b=prompt()).step()
    assert [result.error for result in results.values()] == [None, talker.NOT_FINITE, None]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda p: {"token_ids": p.token_ids - 200}, "outside the vocabulary"),
        (lambda p: {"token_ids": p.token_ids + 512}, "outside the vocabulary"),
        (lambda p: {"inference_timesteps": 101}, "inference_timesteps"),
        (lambda p: {"max_patches": 512}, "do not fit the context"),
        (lambda p: {"reference": p.reference[2560:]}, "do not fill the prompt's audio positions"),
        (lambda p: {"reference": p.reference * math.nan}, "non-finite"),
        (lambda p: {"cfg_value": math.inf}, "non-finite"),
    ],
)
def test_a_bad_prompt_ends_one_request(host, prompt, damage, cause):
    good = prompt(ref_audio=LOW)
    host.add(running=prompt()).step()
    results = host.add(bad=replace(good, **damage(good)), new=good).step()
    assert cause in results["bad"].error
    host.run().assert_equal_to_solo("running", "new")
    assert len(host.talker.registry) == 0


def test_a_batch_that_runs_out_of_memory_goes_on_one_by_one(host, prompt, monkeypatch):
    def one_at_most(rows, *lms):
        if len(rows.slot_mapping) > 1:
            raise torch.OutOfMemoryError("no room")
        return run(rows, *lms)

    run = host.talker.runner.launch
    monkeypatch.setattr(host.talker.runner, "launch", one_at_most)
    host.add(a=prompt(), b=prompt("Other")).run().assert_equal_to_solo()


@pytest.mark.parametrize(("max_rows", "usual"), [(2, 512), (130, 520)])
def test_too_many_states_bring_one_warning_and_no_eviction(model, prompt, caplog, max_rows, usual):
    host, waiting = Host.eager(model, max_rows).add(first=prompt()), prompt()
    host.step()
    host.talker.step(StepPlan(new={f"r{i}": waiting for i in range(usual - 1)}))
    assert "states are live" not in caplog.text
    for extra in ("a", "b"):
        host.talker.step(StepPlan(new={extra: waiting}))
    assert caplog.text.count("states are live") == 1
    assert len(host.talker.registry) == usual + 2
    host.run().assert_equal_to_solo()


def test_a_prefill_that_runs_out_of_memory_spares_those_decoding(host, prompt, monkeypatch):
    def out_of_memory(*args):
        raise torch.OutOfMemoryError("no room")

    host.add(running=prompt()).step()
    with monkeypatch.context() as patch:
        patch.setattr(RunAttention, "__call__", out_of_memory)
        assert "no room" in host.add(new=prompt()).step()["new"].error
    host.run().assert_equal_to_solo("running")
