"""While streams play, a long clip is read in small chunks: its encoding as well as its prefill."""

import pytest
import torch

from tests.host import SHAPE, Host
from tests.oracle import assert_same_audio
from tests.simulation.clockwork import CPU
from tests.sounds import speech
from voxcpm2_talker.backends.embedded.scheduler import Scheduler
from voxcpm2_talker.core.clip_encoder import ENCODER_PATCHES
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.scheduling.deadline import Deadline

CLIP = speech(16_000, 16), 16_000  # 100 patches
PACE = int(CPU.quantum / CPU.clip_position)


@pytest.fixture
def encoded(model, monkeypatch):
    """Records the patches in each call of the encoder."""
    counts, encode = [], model.encode_clip

    def counting(samples, state):
        counts.append(len(samples) // model.config.samples_in)
        return encode(samples, state)

    monkeypatch.setattr(model, "encode_clip", counting)
    return counts


@pytest.mark.parametrize("options", [{}, {"ref_text": "a "}], ids=["reference", "continuation"])
def test_a_stream_gets_a_patch_in_every_step_while_a_clip_arrives(model, prompt, encoded, options):
    talker, scheduler = Talker(model, SHAPE, 2), Scheduler(SHAPE, 2, CPU, lambda: 0)
    cloned, chunks = prompt(ref_audio=CLIP, patches=1, **options), []
    scheduler.add("playing", prompt(patches=40), Deadline("one", 0, 0, 0.16))
    scheduler.update(talker.step(scheduler.plan()))
    scheduler.add("cloned", cloned, Deadline("other", 0, 0, 0.16))
    while not chunks:
        before, plan = sum(encoded), scheduler.plan()
        scheduler.update(results := talker.step(plan))
        assert results["playing"].audio is not None
        assert len(plan.spans["cloned"].positions) <= PACE + 12
        assert sum(encoded) - before <= PACE + ENCODER_PATCHES
        chunks += [results["cloned"].audio] * plan.spans["cloned"].generates
    assert sum(encoded) == 100
    assert_same_audio(chunks[0], Host.eager(model).add(a=cloned).run().jobs["a"].audio)


def test_a_clips_patches_do_not_depend_on_the_chunks(model, prompt):
    def voice(limit):
        host = Host.eager(model).add(a=prompt(ref_audio=CLIP, patches=1)).run(limit)
        return next(iter(host.talker.clip_encoder.voices.entries.values()))

    assert torch.equal(voice(None), voice(5))


def test_a_clip_that_another_request_finishes_is_not_encoded_further(model, prompt, encoded):
    host = Host.eager(model).add(slow=prompt(ref_audio=CLIP), fast=prompt("Hi", ref_audio=CLIP))
    host.step(["slow"], limit=3)
    host.step(["fast"])
    host.run()
    assert sum(encoded) == ENCODER_PATCHES + 100
    host.assert_equal_to_solo()


def test_positions_that_are_not_encoded_yet_cannot_be_run(model, prompt, monkeypatch):
    host = Host.eager(model).add(a=prompt(ref_audio=CLIP), b=prompt())
    monkeypatch.setattr(host.talker.clip_encoder, "encode_until", lambda state, stop: None)
    assert "residual_inputs has 1 rows from position 0" in host.step()["a"].error
    host.run().assert_equal_to_solo("b")


def test_an_encoder_that_fails_halfway_ends_one_request(model, prompt, monkeypatch):
    host = Host.eager(model).add(a=prompt(ref_audio=CLIP), b=prompt())
    host.step(limit=12)
    monkeypatch.setattr(model, "encode_clip", None)
    assert "TypeError" in host.step()["a"].error
    host.run().assert_equal_to_solo("b")
    assert not host.talker.clip_encoder.voices.entries
