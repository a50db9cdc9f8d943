"""Ends a server with requests in flight and turns open."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from e2e.server import ROUTE, is_healthy, wait_for
from tests.sounds import speech, written

SLOW = {"text": "The next train leaves now. " * 200}  # minutes of speech, from the demo too


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def open_turns(server):
    """Leaves a turn open on each socket, and checks that its protocol's ending comes last."""
    # A small context has no room to design Cartesia's default voice.
    assert server.upload("short", written(speech(32_000, 1), 16_000)).status_code == 200
    address = f"ws://127.0.0.1:{server.port}"
    key = {"Authorization": server.http.headers.get("Authorization", "")}
    with (
        connect(f"{address}/tts/websocket", proxy=None, additional_headers=key) as cartesia,
        connect(f"{address}{ROUTE}/stream", proxy=None, additional_headers=key) as omni,
    ):
        turn = {"context_id": "open", "transcript": "", "continue": True, "flush": True}
        cartesia.send(json.dumps(turn | {"voice": "short", "output_format": {"sample_rate": 8000}}))
        assert "flush_done" in cartesia.recv(120)
        omni.send(json.dumps({"type": "session.config"}))
        omni.send(json.dumps({"type": "input.text", "text": "The next"}))
        omni.send(json.dumps({"type": "session.config"}))
        assert "in progress" in omni.recv(120)
        yield
        for socket, kinds in ((cartesia, ["error"]), (omni, ["error", "session.done"])):
            assert [json.loads(socket.recv(60))["type"] for _ in kinds] == kinds
            with pytest.raises(ConnectionClosed) as closed:
                socket.recv(60)
            assert closed.value.rcvd.code == 1012


def end_under_load(server, end, **options):
    """Ends the server, checks that no cut-off reply looks whole, and returns the exit status."""
    family = server.family()
    with ThreadPoolExecutor(1) as pool, open_turns(server):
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
