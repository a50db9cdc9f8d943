"""What the metrics and the log say of a call."""

import logging

import pytest
from prometheus_client import REGISTRY
from starlette.testclient import TestClient

from tests.server import echo
from tests.server.host import CuedClient, app_on
from voxcpm2_talker.scheduling.playback import Playback
from voxcpm2_talker.server.calls import Call


def underrun_of(arrivals, owed=None):
    """Plays patches of 160 ms. By default each is owed from the arrival of the one before."""
    call = Call("id")
    playback = Playback()
    for since, now in zip(owed or [0, *arrivals], arrivals, strict=False):
        call.record_audio(playback, 0.16, since, now)
    assert call.first_audio == arrivals[0]
    return round(call.underrun, 6)


def test_the_gaps_in_a_clients_playback():
    assert underrun_of([5, 5.3, 5.35, 5.4]) == 0  # its buffer covers that
    assert underrun_of([1, 2, 2.1]) == 0.64
    assert underrun_of([1 + 0.2 * n for n in range(11)]) == 0.2  # a little too slow, for long
    assert underrun_of([1, 9.1], owed=[0, 9]) == 0  # the text was late
    assert underrun_of([1, 10], owed=[0, 9]) == 0.8


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO, "voxcpm2_talker.server")
    return lambda: [r.getMessage() for r in caplog.records if r.name.endswith("request_log")]


def counts():
    outcomes = ({"outcome": name} for name in ("done", "cancelled", "failed"))
    return [REGISTRY.get_sample_value("voxcpm2_speeches_total", labels) for labels in outcomes]


def test_a_socket_is_one_call_and_its_cancels_are_no_failures(lines):
    before = counts()
    with echo.calling() as call:
        call.say("a", "One."), call.say("b", "Two.")
        call.write("c", "Please wait here.", goes_on=False)
        call.read_until("c", "chunk")
        call.cancel("c")
        call.read_until("c")
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [2, 1, 0]
    (line,) = lines()
    assert ", 1 cancelled, 2 done, first audio " in line and " s, underrun " in line


def test_a_failure_counts_and_a_refusal_does_not(lines):
    http = TestClient(app_on(CuedClient({0: ["fails"]})))
    for voice in ("alloy", "nobody"):
        http.post("/v1/audio/speech", json={"input": "One.", "voice": voice})
    assert [line.rpartition(", ")[2] for line in lines()] == ["1 failed", "from testclient"]


def test_a_stream_that_stalls_has_a_gap(lines):
    before = REGISTRY.get_sample_value("voxcpm2_calls_total", {"gaps": "some"})
    http = TestClient(app_on(CuedClient({0: ["pauses"]})))
    http.post("/v1/audio/speech", json={"input": "One.", "stream_format": "audio"})
    assert REGISTRY.get_sample_value("voxcpm2_calls_total", {"gaps": "some"}) == before + 1
    assert "underrun 0.000" not in lines()[0]
