import shutil

import pytest

from e2e.server import running


@pytest.fixture(scope="package")
def server(tiny, tmp_path_factory):
    """Plain `vllm serve`, on the tiny checkpoint, by a hub id that a local cache answers for."""
    folder = tmp_path_factory.mktemp("server")
    repo, commit = folder / "hub" / "models--tests--tiny", "0" * 40
    shutil.copytree(tiny, repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(commit)
    command = ["vllm", "serve", "tests/tiny", "--omni", "--host", "127.0.0.1"]
    with running(command, folder, HF_HUB_CACHE=str(folder / "hub"), HF_HUB_OFFLINE="1") as server:
        yield server
        assert server.log.count("Traceback") == server.excused_tracebacks
