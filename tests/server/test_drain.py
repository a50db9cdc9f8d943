"""A server that has been told to stop, and one whose replica has died under a segment."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from starlette.testclient import TestClient, WebSocketDenialResponse
from starlette.websockets import WebSocketDisconnect

from tests.server.echo import RAW, Call, EchoClient, spelled_by, until
from tests.server.host import PATCH, CuedClient, app_on

ROUTE = "/v1/audio/speech"
WAITS = {"input": "Please wait here.", "response_format": "pcm"}


@pytest.fixture
def engine():
    return EchoClient()


@pytest.fixture
def http(engine):
    with TestClient(app_on(engine, drain_seconds=600)) as http:
        http.service = http.app.state.service
        yield http


def test_new_work_is_refused_and_what_has_begun_ends_whole(http, engine):
    assert http.get("/ready").status_code == 200
    with ThreadPoolExecutor() as pool:
        begun = pool.submit(http.post, ROUTE, json=WAITS)
        until(lambda: engine.running)
        (drain := http.service.drain).on_sigterm()
        refused, was_over = http.post(ROUTE, json={"input": "One."}), drain.is_over
        engine.released = True
        assert spelled_by(begun.result().content) == "Please wait here.\n"
    assert (was_over, drain.is_over) == (False, True)
    assert refused.json()["error"]["code"] == 503 and refused.headers["retry-after"] == "1"
    statuses = [http.get(path).status_code for path in ("/ready", "/health", "/version")]
    assert statuses == [503, 200, 200]
    with pytest.raises(WebSocketDenialResponse) as denial, http.websocket_connect("/tts/websocket"):
        pass
    assert denial.value.status_code == 503


def test_after_a_second_signal_calls_get_an_error_though_the_engine_is_silent(http, engine):
    with ThreadPoolExecutor() as pool, http.websocket_connect("/tts/websocket") as socket:
        begun = pool.submit(http.post, ROUTE, json=WAITS)
        (call := Call(socket, {"output_format": RAW})).write("a", "Please wait. And")
        until(lambda: engine.running == 2)
        for _ in range(2):
            assert not http.service.drain.is_over
            http.service.drain.on_sigterm()
        assert http.service.drain.is_over
        http.portal.call(http.service.end_sessions, "it is over")
        assert "it is over" in begun.result().json()["error"]["message"]
        assert "it is over" in call.read_until("a")["message"]
        assert "it is over" in call.say("b", "One.")["message"]
    assert engine.running == 0


def test_a_socket_gets_further_turns_and_is_at_last_closed_between_two(http, engine):
    with http.websocket_connect("/tts/websocket") as socket:
        call = Call(socket, {"output_format": RAW})
        http.service.drain.on_sigterm()
        assert call.say("a", "One.")["type"] == "done"
        call.write("b", "Please wait here.", goes_on=False)
        call.read_until("b", "chunk")
        http.service.drain.close_idle_sockets()
        time.sleep(1.2)  # room for the socket to close too early
        engine.released = True
        assert call.read_until("b")["type"] == "done"
        assert call.segments("b") == ["Please wait here."]
        with pytest.raises(WebSocketDisconnect) as closed:
            socket.receive_json()
    assert closed.value.code == 1012


@pytest.mark.parametrize(
    ("delivery", "cues", "patches"),
    [
        ({}, ["is lost"], 2),
        ({"stream_format": "audio"}, ["is lost at once"], 2),
        ({"stream_format": "sse"}, ["is lost"], None),  # its start has been sent
        ({}, ["is lost", "is lost"], None),
    ],
)
def test_a_segment_that_has_sent_nothing_is_made_again_on_another_replica(delivery, cues, patches):
    engine = CuedClient({0: cues.copy()})
    body = {"input": "One.", "response_format": "pcm"} | delivery
    answer = TestClient(app_on(engine)).post(ROUTE, json=body)
    if patches:
        assert np.array_equal(np.frombuffer(answer.content, "<i2") / 32768, np.tile(PATCH, patches))
        assert engine.asked[0].seed == engine.asked[1].seed
    else:
        assert "replica has died" in answer.text and len(engine.asked) == len(cues)


def test_a_batch_wider_than_the_queue_fails_no_item_and_leaves_room_for_others():
    engine = CuedClient({0: ["is slow"] * 12})
    body = {"items": [{"input": "One."}] * 12}
    answer = TestClient(app_on(engine, limit=4)).post(f"{ROUTE}/batch", json=body).json()
    assert (answer["succeeded"], engine.max_running) == (12, 2)
