import json
import shutil
from pathlib import Path

import pytest

import voxcpm2_talker
from e2e.server import free_port, started
from e2e.voices import TRANSCRIPT, write_profiles
from tests.collector import OVER_HTTP, QUICKLY, collecting_http
from tests.loras import SETTINGS, write_lora
from tests.oracle import LOW
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER


@pytest.fixture(scope="package")
def lora(tmp_path_factory):
    return write_lora(tmp_path_factory.mktemp("lora") / "lora", DEMO_FOLDER, SETTINGS["dit"])


@pytest.fixture(scope="package")
def demo(lora):
    """`serve demo`, with an adapter and voices: `porter`, and one precomputed in each mode."""
    folder = lora.parent
    shutil.copy(LOW, folder / "porter.wav")
    (folder / "porter.txt").write_text(f"{TRANSCRIPT}\n")
    deploy = {
        "base_config": str(Path(voxcpm2_talker.__file__).parent / "omni/deploy.yaml"),
        "custom_voice_dir": str(write_profiles(folder / "profiles")),
    }
    (folder / "deploy.yaml").write_text(json.dumps(deploy))
    command = ["voxcpm2-talker", "serve", "demo", "--voice", "Porter=porter.wav"]
    command += ["--lora", "mine=lora", "--deploy-config", folder / "deploy.yaml"]
    wyoming_port = free_port()
    command += ["--drain-seconds", 900, "--wyoming-port", wyoming_port]
    with collecting_http() as collector:
        command += ["--usage-log", "usage.jsonl", "--otlp-traces-endpoint", collector.endpoint]
        with started(command, folder, **QUICKLY, **OVER_HTTP) as server:
            server.wyoming_port = wyoming_port
            server.collector = collector
            yield server
