"""A cache may save time, and may change nothing else."""

from dataclasses import replace

import pytest
import torch

from tests.host import SHAPE, Host
from tests.oracle import HIGH, LOW
from tests.simulation.sharing_host import SharingHost
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.core.voice_cache import VoiceCache
from voxcpm2_talker.inputs.checkpoint import load_checkpoint


def test_warming_the_clip_encoder_runs_it_and_keeps_nothing(model, monkeypatch):
    """Only a GPU's start-up calls it, so nothing else would run it here."""
    encode, calls = model.encode_clip, []
    monkeypatch.setattr(model, "encode_clip", lambda *args: calls.append(args) or encode(*args))
    encoder = Talker(model, SHAPE, 1).clip_encoder
    encoder.warm_up()
    assert len(calls) == 1
    assert (encoder.voices.nbytes, encoder.voices.misses) == (0, 0)


def test_the_least_recent_voice_makes_room():
    cache = VoiceCache(max_bytes=800)
    for name in "121312":
        if cache.find(name) is None:
            cache.keep(name, torch.full((100,), float(name)))
        assert cache.entries[name][0] == float(name) and cache.nbytes <= 800
    assert (cache.hits, cache.misses, cache.nbytes) == (2, 4, 800)


@pytest.mark.parametrize("patches", [torch.ones(201), torch.tensor([torch.nan])])
def test_a_voice_that_is_too_large_or_not_finite_is_not_kept(patches):
    cache = VoiceCache(max_bytes=800)
    cache.keep("voice", patches)
    assert (cache.find("voice"), cache.nbytes) == (None, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_reused_clip_gives_the_very_same_samples(endless, prompt, dtype):
    """The samples match in bfloat16 too, where any other rounding would change them."""
    model = load_checkpoint(endless, torch.device("cpu"), dtype)
    mine = prompt("My words.", 8, ref_audio=LOW)
    alone = Host.eager(model).add(a=mine).run().jobs["a"].audio

    host = SharingHost(Talker(model, SHAPE, 4))
    host.add(x=prompt("A stranger " * 9, ref_audio=HIGH), y=prompt("Theirs", ref_audio=LOW)).run()
    assert torch.equal(host.add(a=mine).run().jobs["a"].audio, alone)
    assert (host.talker.stats.reused_positions, host.talker.clip_encoder.voices.hits) == (16, 1)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_caller_reuses_anothers_clip_only_if_it_is_shared(model, prompt, is_shared):
    host, gains = SharingHost(Talker(model, SHAPE, 4)), []
    cloned = replace(prompt("My words.", 3, ref_audio=LOW), has_shared_clip=is_shared)
    for req_id, caller in zip("abc", ("ann", "ben", "ben"), strict=True):
        host.add(**{req_id: replace(cloned, caller=caller)}).run()
        gains.append((host.talker.stats.reused_positions, host.talker.clip_encoder.voices.hits))
    assert gains == ([(0, 0), (16, 1), (32, 2)] if is_shared else [(0, 0), (0, 0), (16, 1)])
    assert all(torch.equal(host.jobs[req_id].audio, host.jobs["a"].audio) for req_id in "bc")


def test_the_ledger_refuses_blocks_of_another_callers_clip(model, prompt, monkeypatch):
    monkeypatch.setattr("tests.simulation.sharing_host.cache_salt", lambda prompt: "one for all")
    cloned = prompt("My words.", 3, ref_audio=LOW)
    host = SharingHost(Talker(model, SHAPE, 4)).add(a=replace(cloned, caller="ann")).run()
    host.add(b=replace(cloned, caller="ben")).run()
    assert "do not hold its earlier" in host.jobs["b"].end.error
