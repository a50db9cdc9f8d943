"""Ends a server with requests in flight."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest
from websockets.sync.client import connect

from e2e.server import is_healthy, wait_for

SLOW = {"text": "The next train leaves now. " * 200}  # minutes of speech, from the demo too


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def end_under_load(server, end, **options):
    """Ends the server, checks that no cut-off reply looks whole, and returns the exit status."""
    family = server.family()
    with ThreadPoolExecutor(1) as pool:
        buffered = pool.submit(server.post, **SLOW | options)
        wait_for(lambda: server.metrics()["voxcpm2_live_states"], "the first to run")
        next(stream := server.chunks(**SLOW | options))
        wait_for(lambda: server.metrics()["voxcpm2_live_states"] >= 2, "both to run")
        end(family)
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            list(stream)
        assert buffered.result(60).json()["error"]["code"] == 500
    wait_for(lambda: all(map(is_gone, family)), "every process to end")
    return server.process.wait()


def assert_sigterm_lets_calls_end_and_a_second_does_not(server):
    """Drains and stops a server, which needs a long `--drain-seconds`."""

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

    assert server.http.get("/ready").status_code == 200
    assert end_under_load(server, drain_and_then_stop) == 0


def assert_it_fails_with_its_engine(server, fault, **options):
    """Kills or suspends the engine, and checks that the server exits with status 1."""
    (engine,) = [process for process in server.family() if "EngineCore" in process.name()]
    assert end_under_load(server, lambda _: getattr(engine, fault)(), **options) == 1
    assert "engine is dead" in server.log
