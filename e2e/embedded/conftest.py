import pytest

from e2e.server import free_port, running


@pytest.fixture(scope="package")
def server(tiny, tmp_path_factory):
    command = ["voxcpm2-talker", "serve", tiny, "--engine", "embedded"]
    wyoming_port = free_port()
    command += ["--wyoming-port", wyoming_port]
    lora_dir = tmp_path_factory.mktemp("loras")
    command += ["--lora-dir", lora_dir, "--max-loras", 2]
    with running(command, tmp_path_factory.mktemp("embedded")) as server:
        server.wyoming_port = wyoming_port
        server.lora_dir = lora_dir
        yield server
        assert "Traceback" not in server.log
