"""vllm-omni's own benchmark, pointed at this server."""

import json
import os
import subprocess

import pytest

from e2e.server import BIN
from voxcpm2_talker.environment import SETTINGS_VARIABLE
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER

REQUESTS, PATCHES = 3, 4


def test_it_measures_the_audio_that_was_spoken(demo, tmp_path):
    command = [BIN / "vllm", "bench", "serve", "--omni", "--base-url", demo.url]
    command += ["--backend", "openai-audio-speech", "--endpoint", "/v1/audio/speech"]
    command += ["--model", DEMO_FOLDER, "--served-model-name", "demo"]
    command += ["--dataset-name", "random", "--random-input-len", 8, "--num-prompts", REQUESTS]
    command += ["--extra-body", json.dumps({"max_new_tokens": PATCHES}), "--seed", 0]
    command += ["--percentile-metrics", "e2el,audio_ttfp,audio_rtf,audio_duration"]
    command += ["--save-result", "--result-dir", tmp_path, "--result-filename", "result.json"]
    env = os.environ | {"VLLM_OMNI_BENCH_AUDIO_SAMPLE_RATE": "48000", "HF_HUB_OFFLINE": "1"}
    env[SETTINGS_VARIABLE] = "{}"
    done = subprocess.run(
        list(map(str, command)), env=env, cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["completed"], result["failed"]) == (REQUESTS, 0)
    assert result["mean_audio_duration_s"] == pytest.approx(PATCHES * 0.16)
    assert result["mean_audio_ttfp_ms"] > 0
