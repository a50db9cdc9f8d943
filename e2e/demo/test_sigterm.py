"""How the server on vllm-omni ends at SIGTERM."""

import pytest
from wyoming.ping import Ping
from wyoming.tts import SynthesizeStart

from e2e.endings import assert_sigterm_lets_calls_end_and_a_second_does_not
from e2e.server import is_healthy
from tests.server.wyoming import WyomingClient


@pytest.mark.ends_server("demo")
def test_sigterm_lets_calls_end_and_a_second_does_not(demo):
    assert is_healthy(demo)
    with WyomingClient(demo.wyoming_port) as wyoming:
        wyoming.send(SynthesizeStart(), Ping())
        wyoming.read_until("pong")
        assert_sigterm_lets_calls_end_and_a_second_does_not(demo)
        error, stopped = wyoming.read_to_the_end()
    assert "shutting down" in error.data["text"] and stopped.type == "synthesize-stopped"
