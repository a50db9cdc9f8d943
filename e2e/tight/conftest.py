import json
from pathlib import Path

import pytest

import voxcpm2_talker
from e2e.server import KEY, started
from tests.keys import KeyCommands
from tests.oracle import LOW

PAGE = "https://page.example"


@pytest.fixture(scope="package")
def tight(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tight")
    deploy = {
        "base_config": str(Path(voxcpm2_talker.__file__).parent / "omni/deploy.yaml"),
        "stages": [
            {"stage_id": 0, "engine_extras": {"worker_cls": "e2e.tight.faulty_worker.FaultyWorker"}}
        ],
    }
    (folder / "deploy.yaml").write_text(json.dumps(deploy))
    command = ["voxcpm2-talker", "serve", tiny, "--deploy-config", folder / "deploy.yaml"]
    command += ["--max-model-len", 128, "--block-size", 8, "--num-gpu-blocks-override", 20]
    command += ["--max-num-batched-tokens", 16, "--max-num-seqs", 8, "--max-num-queued-reqs", 24]
    command += ["--allowed-local-media-path", LOW.parent, "--allowed-media-domains", "127.0.0.1"]
    command += ["--allowed-origins", json.dumps([PAGE]), "--allowed-hosts", "tts.example"]
    (folder / "loras").mkdir()
    command += ["--lora-dir", folder / "loras", "--max-loras", 2]
    env = {"PYTHONPATH": str(Path(__file__).parents[2]), "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "1"}
    keys = KeyCommands(folder / "keys.json")
    keys.add("first")
    with started([*command, "--keys", keys.path, "--api-key", KEY], folder, **env) as server:
        server.http.headers["Authorization"] = f"Bearer {KEY}"
        server.lora_dir = folder / "loras"
        server.keys = keys
        yield server
