import json
import shutil

import pytest

from e2e.server import running
from tests.loras import SETTINGS, write_lora


@pytest.fixture(scope="package")
def loras(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loras")
    return {name: write_lora(folder / name, tiny, SETTINGS[name]) for name in ("lm", "all")}


@pytest.fixture(scope="package")
def server(tiny, loras, tmp_path_factory):
    """Plain `vllm serve`, on the tiny checkpoint, by a hub id that a local cache answers for."""
    folder = tmp_path_factory.mktemp("server")
    repo, commit = folder / "hub" / "models--tests--tiny", "0" * 40
    shutil.copytree(tiny, repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(commit)
    command = ["vllm", "serve", "tests/tiny", "--omni", "--host", "127.0.0.1"]
    env = {"HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1"}
    env["VOXCPM2_TALKER_LORAS"] = json.dumps(loras, default=str)
    env |= {"GOMP_SPINCOUNT": None, "SPT_NOENV": "1"}  # a process title would hide the environment
    with running(command, folder, **env) as server:
        yield server
        assert server.log.count("Traceback") == server.excused_tracebacks
