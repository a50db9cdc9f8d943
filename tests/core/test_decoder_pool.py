"""Each live request has one decoder slot, and only a pass that succeeds moves its state on."""

import pickle
from dataclasses import replace

import pytest
import torch

from tests.host import Host, assert_decoder_slots_add_up
from tests.oracle import LOW
from voxcpm2_talker.step.plan import StepPlan


@pytest.fixture
def host(model):
    return Host.eager(model, max_rows=2)


def test_preempted_requests_keep_their_states_while_the_pool_grows(host, prompt):
    for i in range(5):
        options = {"ref_audio": LOW, "ref_text": "a "} if i % 2 else {}
        host.add(**{f"r{i}": prompt(seed=i, patches=3, **options)}).step([f"r{i}"])
        host.preempt(f"r{i}")
    assert_decoder_slots_add_up(host.talker)
    while host.live:
        host.step(host.live[:2])
    host.run().assert_equal_to_solo()
    assert len(host.talker.decoders) == 0


def test_the_next_owner_of_an_id_and_a_slot_starts_from_silence(host, prompt):
    host.add(a=prompt("Before")).step()
    host.talker.decoders.data[1:] = torch.nan
    host.finish("a")
    host.add(a=prompt("After", seed=9)).step()
    assert host.talker.decoders.slots_of(host.talker.registry.identities()) == [1]
    host.run().assert_equal_to_solo()


def test_no_slot_outlives_a_state_that_was_lost_or_refused(host, prompt):
    host.add(lost=prompt(), kept=prompt()).step()
    host.talker.registry.release(["lost"])
    host.talker.step(StepPlan(new={"kept": prompt(), "bad": replace(prompt(), max_patches=0)}))
    host.talker.step(StepPlan())
    assert_decoder_slots_add_up(host.talker)
    assert len(host.talker.decoders) == 1


def test_a_pass_that_fails_after_the_device_has_run_is_repeated(host, prompt, monkeypatch):
    def failing():
        monkeypatch.setattr(host.talker.runner, "collect", collect)
        raise MemoryError

    host.add(a=prompt(patches=12), b=prompt("Other", patches=12))
    collect = host.talker.runner.collect
    while host.live:
        monkeypatch.setattr(host.talker.runner, "collect", failing)
        host.step()
    host.run().assert_equal_to_solo()


def test_a_chunk_does_not_carry_its_batch(host, prompt):
    audio = host.add(a=prompt(), b=prompt()).step()["a"].audio
    assert audio.nbytes < len(pickle.dumps(audio)) < 1.1 * audio.nbytes
