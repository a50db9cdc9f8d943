"""`serve --download-dir` and `--hf-token`, on both engines, with a stand-in for the hub."""

import os
import subprocess
import sys

import pytest

from tests.hubs import REPO, TOKEN, hubs

# Stops where each engine would load the model, and prints its folder and vLLM's command line.
PROGRAM = """
import sys
from voxcpm2_talker.backends.embedded import launch
from voxcpm2_talker.backends.vllm_omni.launch import command
from voxcpm2_talker.cli import main

def stop(*folder_first, **_):
    print(*folder_first[:1], *sys.argv)
    sys.exit(0)

launch.load_checkpoint = command._run_vllm = stop
sys.exit(main())
"""


@pytest.mark.parametrize("engine", ["embedded", "vllm-omni"])
def test_the_token_reaches_the_hub_alone_and_the_files_reach_the_folder(tiny, tmp_path, engine):
    command = [sys.executable, "-c", PROGRAM, "serve", REPO, "--engine", engine, "--uds", "unused"]
    command += ["--hf-token", TOKEN, "--download-dir", "models"]
    with hubs(tiny, tmp_path) as env:
        env |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "VLLM_LOGGING_LEVEL": "DEBUG"}
        done = subprocess.run(
            command, env=os.environ | env, cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
    assert done.returncode == 0, done.stderr
    assert REPO in done.stdout and TOKEN not in done.stdout + done.stderr
    (weights,) = tmp_path.rglob("model.safetensors")
    assert weights.is_relative_to(tmp_path / "models")
    assert weights.read_bytes() == (tiny / "model.safetensors").read_bytes()
