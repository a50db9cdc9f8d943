import json
import shutil
from pathlib import Path

import pytest

import voxcpm2_talker.omni
from e2e.server import running
from e2e.voices import TRANSCRIPT, write_profiles
from tests.oracle import LOW


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    """`serve demo`, with the operator's voices: `porter`, and one precomputed in each mode."""
    folder = tmp_path_factory.mktemp("demo")
    shutil.copy(LOW, folder / "porter.wav")
    (folder / "porter.txt").write_text(f"{TRANSCRIPT}\n")
    deploy = {
        "base_config": str(Path(voxcpm2_talker.omni.__file__).with_name("deploy.yaml")),
        "custom_voice_dir": str(write_profiles(folder / "profiles")),
    }
    (folder / "deploy.yaml").write_text(json.dumps(deploy))
    command = ["voxcpm2-talker", "serve", "demo", "--voice", "Porter=porter.wav"]
    with running([*command, "--deploy-config", folder / "deploy.yaml"], folder) as server:
        yield server
