"""Our audio against the authors' package."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.checkpoint import TINY, write_checkpoint
from tests.host import Host
from tests.oracle import CASES, LOW, TEXT, Oracle, assert_same_audio, cases, decibels
from voxcpm2_talker import Engine, Request
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.model.grids import first_grid_row, time_grids
from voxcpm2_talker.solver import evaluations


@pytest.mark.parametrize("case", CASES)
def test_each_mode_and_option(engine, oracle, clip, case):
    ours, theirs = cases(clip)[case]
    assert_same_audio(engine.speak(TEXT, seed=1, **ours).audio, oracle.speak(1, **theirs))


def test_all_of_them_in_one_batch(engine, oracle, clip):
    ours, theirs = zip(*cases(clip).values(), strict=True)
    speeches = engine.speak_many(Request(TEXT, seed=i, **options) for i, options in enumerate(ours))
    for seed, (speech, arguments) in enumerate(zip(speeches, theirs, strict=True)):
        assert_same_audio(speech.audio, oracle.speak(seed, **arguments))
    assert len({speech.seconds for speech in speeches}) > 3, "the stop head should vary the lengths"


def test_a_stream_joins_to_the_decode_of_the_whole_clip(engine, oracle, clip):
    ours, theirs = cases(clip)["continuation"]
    chunks = [chunk.audio for chunk in engine.stream(TEXT, seed=2, **ours)]
    assert {len(chunk) for chunk in chunks} == {7680}
    assert_same_audio(np.concatenate(chunks), oracle.speak(2, **theirs))


def test_a_generation_that_never_stops_ends_at_the_authors_cap(endless):
    speech = Engine(endless, device="cpu").speak("Hi", seed=0)
    assert (speech.finish_reason, len(speech.audio)) == ("length", (6 * 3 + 10) * 7680)
    assert_same_audio(speech.audio, Oracle(endless).speak(0, "Hi"))


def test_a_prompt_that_crosses_a_context_bucket(endless):
    text = "word " * 50 + "x"
    speech = Engine(endless, device="cpu").speak(text, seed=0, max_new_tokens=8)
    assert_same_audio(speech.audio, Oracle(endless).speak(0, text, max_len=8))


def test_the_trained_demo():
    speech = Engine("demo", device="cpu").speak("nine one", seed=0, ref_audio=LOW)
    want = Oracle(DEMO_FOLDER).speak(0, "nine one", reference_wav_path=str(LOW))
    assert_same_audio(speech.audio, want)


def test_the_config_switches_that_the_published_model_leaves_off(tmp_path):
    def edit(config):
        config["lm_config"] |= {"use_mup": True, "max_position_embeddings": 16384}
        config["dit_config"]["dit_mean_mode"] = True
        config["residual_lm_no_rope"] = False

    folder = write_checkpoint(tmp_path, stop_rate=0, edit=edit)
    speech = Engine(folder, device="cpu").speak(TEXT, seed=0, max_new_tokens=5)
    assert_same_audio(speech.audio, Oracle(folder).speak(0, max_len=5))


@pytest.fixture(scope="module")
def bfloat16(tmp_path_factory):
    size = TINY | {"dtype": "bfloat16", "quantiser": (8, 9)}  # here levels do get tipped
    folder = write_checkpoint(tmp_path_factory.mktemp("bfloat16"), size, stop_rate=0)
    return load_checkpoint(folder, torch.device("cpu"), None), Oracle(folder)


@pytest.mark.parametrize("case", ["plain", "reference", "continuation", "both", "few steps"])
def test_bfloat16_step_by_step(bfloat16, prompt, clip, case, monkeypatch):
    """Generation is chaotic in bfloat16, so the authors' model is fed our patches as its past."""
    (model, oracle), (options, arguments) = bfloat16, cases(clip)[case]
    start = prompt(TEXT, patches=12, **options)
    host = Host.eager(model).add(a=replace(start, max_patches=13))
    for _ in range(12):
        host.step()
    ours = host.talker.registry["a"].patches[len(start) : host.jobs["a"].length]

    theirs, randn = [], torch.randn

    def swap(module, inputs, patch):
        theirs.append(patch[0].T.float())
        return ours[len(theirs) - 1].T[None].bfloat16()

    monkeypatch.setattr(torch, "randn", lambda size, dtype, device: randn(size).to(dtype))
    with oracle.model.feat_decoder.register_forward_hook(swap):
        audio = oracle.speak(0, max_len=12, **arguments)

    steps = [decibels(got, want) for got, want in zip(ours, theirs, strict=True)]
    print(f"median {np.median(steps):.0f} dB, worst {min(steps):.0f} dB")
    assert np.median(steps) >= 30 and min(steps) >= 20
    assert_same_audio(host.jobs["a"].audio, audio)


def test_bfloat16_keeps_the_authors_roundings(bfloat16):
    model, oracle = bfloat16
    rope = oracle.model.base_lm.rope_emb
    assert torch.equal(model.base_lm.rope.cos[:, 0], rope.cos_cached.float())
    assert torch.equal(model.base_lm.rope.sin[:, 0].abs(), rope.sin_cached.float().abs())

    estimator, seen = oracle.model.feat_decoder.estimator, []
    with estimator.register_forward_pre_hook(lambda module, args: seen.append(args[2][0])):
        oracle.speak(0, max_len=1, inference_timesteps=30)
    times = torch.stack(seen)
    grid = time_grids(torch.bfloat16).narrow(0, first_grid_row(30), evaluations(30))
    assert torch.equal(grid[:, 0], times)
    with torch.inference_mode():
        want = estimator.time_mlp(estimator.time_embeddings(times))
    assert torch.equal(model.feat_decoder.estimator.time_mlp(times), want)
