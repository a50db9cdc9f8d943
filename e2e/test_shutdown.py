"""How a server ends, with requests in flight."""

import json
from pathlib import Path

import pytest
from websockets.sync.client import connect

from e2e.endings import end_under_load
from e2e.server import is_healthy, started, wait_for


def test_an_embedded_engine_that_hangs_ends_the_server_with_a_failure(endless, tmp_path):
    command = ["python", Path(__file__).with_name("hanging_server.py"), "serve", endless]
    with started([*command, "--engine", "embedded", "--hang-seconds", 3], tmp_path) as server:
        assert "has hung for 3 s" in server.post("Hello.").json()["error"]["message"]
        assert server.process.wait(60) == 1


@pytest.mark.parametrize("engine", ["vllm-omni", "embedded"])
def test_sigterm_lets_calls_end_and_a_second_does_not(endless, tmp_path, engine):
    def drain_and_then_stop(family):
        with connect(f"ws://127.0.0.1:{server.port}/tts/websocket", proxy=None) as call:
            family[0].terminate()
            wait_for(lambda: server.http.get("/ready").status_code == 503, "the drain")
            assert server.post("Hello.").json()["error"]["code"] == 503 and is_healthy(server)
            call.send(json.dumps({"transcript": "Hi", "output_format": {"sample_rate": 8000}}))
            while (kind := json.loads(call.recv(120))["type"]) == "chunk":
                pass
            assert kind == "done"
        family[0].terminate()

    command = ["voxcpm2-talker", "serve", endless, "--engine", engine, "--drain-seconds", 900]
    with started(command, tmp_path, logs_steps=False) as server:
        wait_for(lambda: "is ready" in server.log, "the greeting")
        at_start = server.log
        assert server.http.get("/ready").status_code == 200
        assert end_under_load(server, drain_and_then_stop) == 0
    assert "talker=voxcpm2-talker" in at_start and "ERROR" not in at_start
    assert len(at_start.splitlines()) < 60, "with the log that a newcomer gets"
