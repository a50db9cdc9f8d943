"""Ends a server with requests in flight."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from e2e.server import wait_for

SLOW = {"text": "The next train leaves now. " * 200}  # minutes of speech, from the demo too


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def end_under_load(server, end):
    """Gives the exit status, once no client has been left with a take that looks whole."""
    family = server.family()
    with ThreadPoolExecutor(1) as pool:
        buffered = pool.submit(server.post, **SLOW)
        wait_for(lambda: server.metrics()["voxcpm2_live_states"], "the first to run")
        next(stream := server.chunks(**SLOW))
        wait_for(lambda: server.metrics()["voxcpm2_live_states"] >= 2, "both to run")
        end(family)
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            list(stream)
        assert buffered.result(60).json()["error"]["code"] == 500
    wait_for(lambda: all(map(is_gone, family)), "every process to end")
    return server.process.wait()


def assert_it_fails_with_its_engine(server, fault):
    """For a server's last test, since a server of its own would take half a minute to start."""
    (engine,) = [process for process in server.family() if "EngineCore" in process.name()]
    assert end_under_load(server, lambda _: getattr(engine, fault)()) == 1
    assert "engine is dead" in server.log
