"""What a preset sets, on each way in, and that a request's own fields override it."""

import logging
import os
from dataclasses import asdict

import numpy as np
import pytest
import soundfile
import torch
from starlette.testclient import TestClient

from tests.oracle import decibels
from voxcpm2_talker import Engine, RequestError, TalkerError
from voxcpm2_talker.backends.embedded import launch
from voxcpm2_talker.backends.embedded.flags import EmbeddedFlags
from voxcpm2_talker.cli import main
from voxcpm2_talker.core import talker
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.presets import PRESETS
from voxcpm2_talker.scheduling.costs import StepCosts
from voxcpm2_talker.server.config import load_settings
from voxcpm2_talker.solver import DEFAULT_SOLVER

ROUTE = "/v1/audio/speech"
SHORT = {"seed": 1, "max_new_tokens": 3}


def speak(engine, **options):
    return engine.speak("Gate one.", **SHORT, **options).audio


def demo(**options):
    return Engine("demo", device="cpu", max_batch_size=1, **options)


@pytest.fixture(scope="module")
def realtime():
    return demo(preset="realtime")


@pytest.mark.parametrize(
    ("preset", "quantization", "settings"),
    [
        ("exact", None, {"solver": "euler", "inference_timesteps": 10}),
        ("fast", "int8", {"solver": "ab2", "inference_timesteps": 8}),
        ("realtime", "int4", {"solver": "ab2", "inference_timesteps": 5, "cfg_interval": 2}),
    ],
)
def test_a_preset_is_its_settings_and_a_request_overrides_them(preset, quantization, settings):
    chosen, spelled_out = demo(preset=preset), demo(quantization=quantization)
    assert np.array_equal(speak(chosen), speak(spelled_out, **settings))
    assert np.array_equal(speak(chosen, **asdict(DEFAULT_SOLVER)), speak(spelled_out))
    assert np.array_equal(speak(chosen), speak(spelled_out)) == (preset == "exact")


def test_a_preset_quantizes_only_on_a_cpu_and_yields_to_the_users_choice():
    assert [preset.quantization("cuda") for preset in PRESETS.values()] == [None] * 3
    assert PRESETS["realtime"].quantization("cpu", "int8") == "int8"


def test_unknown_names_are_refused(realtime, monkeypatch, capsys):
    with pytest.raises(TalkerError, match="exact, fast, realtime, not 'quick'"):
        demo(preset="quick")
    with pytest.raises(RequestError, match="ab2"):
        speak(realtime, solver="heun")
    monkeypatch.setenv("VOXCPM2_TALKER_PRESET", "quick")
    assert main(["serve", "demo", "--engine=embedded"]) == 1
    assert "VOXCPM2_TALKER_PRESET must be one of" in capsys.readouterr().err


def test_say(realtime, tmp_path):
    flags = ["Gate one.", "--model=demo", "--device=cpu", "--seed=1", "--max-new-tokens=3"]
    flags += ["--preset=realtime", "--solver=euler", f"-o={tmp_path / 'out.wav'}"]
    assert main(["say", *flags]) == 0
    samples, _ = soundfile.read(tmp_path / "out.wav")
    np.testing.assert_allclose(samples, speak(realtime, solver="euler"), atol=1e-4)


def test_serve(realtime, monkeypatch):
    def serve(args, settings):
        apps.append(launch.load_app(args.model, EmbeddedFlags(), settings)[0])

    apps = []
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(launch, "serve", serve)
    assert main(["serve", "demo", "--engine=embedded", "--preset=realtime"]) == 0
    with TestClient(apps[0]) as http:
        told = http.get("/version").json()
        assert (told["preset"], told["quantization"]) == ("realtime", "int4")
        body = {"input": "Gate one.", "response_format": "pcm"} | SHORT
        samples = np.frombuffer(http.post(ROUTE, json=body).content, "<i2") / 32768
        np.testing.assert_allclose(samples, speak(realtime), atol=1e-4)
        refusal = http.post(ROUTE, json=body | {"extra_params": {"solver": "heun"}})
        assert refusal.status_code == 400 and "ab2" in refusal.json()["error"]["message"]


def test_a_slow_server_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr(talker, "measure_costs", lambda *_: StepCosts(*[0.009] * 9))
    with TestClient(launch.load_app("demo", EmbeddedFlags(), load_settings())[0]) as http:
        http.post(ROUTE, json={"input": "One."} | SHORT).raise_for_status()
    (warning,) = (r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING)
    assert "slower than real time" in warning and "--preset fast should keep up" in warning


def test_the_cheaper_vae_keeps_40_db():
    exact, cheap = (
        load_checkpoint(DEMO_FOLDER, torch.device("cpu"), None, quantization)
        for quantization in (None, "int4")
    )
    clip, _ = soundfile.read(DEMO_FOLDER / "low_voice.wav", dtype="float32")
    with torch.inference_mode():
        patches, _ = exact.encode_clip(torch.from_numpy(clip[: 8 * 2560]), None)
        want, got = (
            decoder.decode(patches.flatten(0, 1)[None], torch.zeros(1, decoder.state_size))[0]
            for decoder in (exact.audio_vae.decoder, cheap.audio_vae.decoder)
        )
    print(decibels(got.numpy(), want.numpy()))
    assert 40 < decibels(got.numpy(), want.numpy()) < 80
