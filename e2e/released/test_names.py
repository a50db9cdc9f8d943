"""Checks the flags, variables, import paths and files that the released docs name.

Flags that `serve` only passes on to vLLM belong to vLLM, whose version is pinned.
"""

import os
import re
import subprocess
from pathlib import Path
from pkgutil import resolve_name

import pytest

import voxcpm2_talker
from e2e.server import BIN, ON_THE_CPU
from voxcpm2_talker.cli import main

PACKAGE = Path(voxcpm2_talker.__file__).parent
FLAGS = {
    "say": """--aligner --api-key --author --cfg-value --chapter-format --check --check-model
        --cover --device --dry-run --dtype --encoding --file --heading-pause --inference-timesteps
        --instructions --language --lexicon --lora --loudness --markdown --max-new-tokens --mode
        --model --normalize --paragraph-pause --parts --quantization --redo --ref-audio --ref-text
        --seed --segment-chars --subtitle-words --subtitles --title --url --voice""",
    "bench": """--api-key --authors --concurrency --device --dtype --json --max-new-tokens --model
        --plot --quantization --rounds --scenarios --url""",
    "doctor": "--device --dtype --quantization",
    "voices add": "--api-key --consent --ref-text --store --url",
    "serve": "--engine --replicas",
}
EMBEDDED_FLAGS = """--host 127.0.0.1 --port 8000 --lora anna=. --voice anna=clip.wav
    --drain-seconds 30 --hang-seconds 90 --max-num-seqs 8 --max-live-streams auto
    --max-num-queued-reqs 64 --max-model-len 512 --dtype float32 --quantization int8
    --enforce-eager --api-key key --allowed-media-domains localhost --allowed-local-media-path .
    --revision main --served-model-name name --gpu-memory-utilization 0.5 --allowed-origins []
    --root-path /tts --uds socket --ssl-certfile tls.pem --ssl-keyfile tls.pem"""
PUBLIC_NAMES = """Engine Request Speech Word Book BookSegment Recording TalkerError RequestError
    CheckpointError GenerationError gateway.Gateway"""
FILES = """demo/config.json demo/high_voice.wav demo/low_voice.wav demo/words.txt omni/deploy.yaml
    voices/built_in.py"""


def serve_empty_folder(folder, *flags, **variables):
    """Returns the error of a server that cannot start, since its model's folder has no files."""
    command = [BIN / "voxcpm2-talker", "serve", folder, "--engine", "embedded", *flags]
    env = os.environ | ON_THE_CPU | {"SPEAKER_SAMPLES_DIR": str(folder / "store")} | variables
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode != 0
    return done.stderr


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    listed = re.findall(r"--[\w-]+", capsys.readouterr().out)
    assert set(FLAGS[command].split()) - set(listed) == set()


def test_the_embedded_server_accepts_its_flags(tmp_path):
    """Flags are read before the model, so an error about the model shows that all were accepted."""
    (tmp_path / "clip.wav").symlink_to(PACKAGE / "demo/low_voice.wav")
    (tmp_path / "tls.pem").touch()
    assert "config.json" in serve_empty_folder(tmp_path, *EMBEDDED_FLAGS.split())


@pytest.mark.parametrize("name", ["DRAIN_SECONDS", "HANG_SECONDS", "MAX_LIVE_STREAMS"])
def test_a_variable_is_read(tmp_path, name):
    """The server of test_programs.py uses the other two, `..._LORAS` and `..._VOICES`."""
    variable = f"VOXCPM2_TALKER_{name}"
    assert variable in serve_empty_folder(tmp_path, **{variable: "plenty"})


@pytest.mark.parametrize("name", PUBLIC_NAMES.split())
def test_an_import_path_resolves(name):
    assert isinstance(resolve_name(f"voxcpm2_talker.{name}"), type)


def test_the_package_has_its_files():
    assert [name for name in FILES.split() if not (PACKAGE / name).is_file()] == []
