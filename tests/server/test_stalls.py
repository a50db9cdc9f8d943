"""Inputs that must hold up no other request, and what a server that is stopping still sends."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from tests.server.echo import RAW, Call, EchoClient, calling, until
from tests.server.host import PATCH, CuedClient, app_on
from tests.server.protocols.test_websocket import configured, receive_utterance, say
from voxcpm2_talker.server import spool
from voxcpm2_talker.synthesis.buffering import aggregator
from voxcpm2_talker.text import preparer, tags
from voxcpm2_talker.text.pacing import pace

SPEECH = "/v1/audio/speech"


def test_huge_texts_keep_nobody_waiting_and_their_work_ends_with_their_client(monkeypatch):
    def endless_cut(text, *rest):
        if len(text) < 100:
            return [text]
        cutting.add(threading.get_ident())
        try:
            while not is_over.is_set():
                pace()
                time.sleep(0.001)
        finally:
            cutting.remove(threading.get_ident())

    async def post_until_cancelled(body):
        messages = [{"type": "http.request", "body": json.dumps(body).encode()}]

        async def receive():
            while not messages and not has_left.is_set():
                await asyncio.sleep(0.005)
            return messages.pop() if messages else {"type": "http.disconnect"}

        scope = {"type": "http", "method": "POST", "path": f"{SPEECH}/batch", "query_string": b""}
        await http.app(scope | {"headers": [(b"content-type", b"application/json")]}, receive, None)

    async def leave_one_shared_thread():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

    cutting = set()
    has_left = threading.Event()
    is_over = threading.Event()
    monkeypatch.setattr(preparer, "cut", endless_cut)
    with TestClient(app_on()) as http, ThreadPoolExecutor(1) as pool:
        try:
            http.portal.call(leave_one_shared_thread)
            body = {"items": [{"input": "The train leaves. " * 10_000}] * 12}
            http.portal.start_task_soon(post_until_cancelled, body)
            until(lambda: cutting)
            assert pool.submit(http.post, SPEECH, json={"input": "One."}).result(60).is_success
            assert len(cutting) == 1
            has_left.set()
            until(lambda: not cutting)
        finally:
            has_left.set()
            is_over.set()


def test_the_event_loop_reads_no_more_than_a_window_of_a_text_of_tags(monkeypatch):
    def counted(pattern, text):
        if threading.current_thread().name.startswith("asyncio-portal"):
            lengths.append(len(text))
        return without(pattern, text)

    lengths = []
    without = tags.without
    monkeypatch.setattr(tags, "without", counted)
    with calling(max_buffer_delay_ms=0) as call:
        assert call.say("a", '<break time="0ms"/>' * 3000 + "One.")["type"] == "done"
    assert call.segments("a") == ["One."]
    assert max(lengths) <= aggregator.WINDOW and len(lengths) < 300


def test_a_run_of_tiny_pauses_is_sent_as_a_few_chunks():
    body = {"input": "One." + '<break time="1ms"/>' * 5000, "stream": True}
    events = TestClient(app_on()).post(SPEECH, json=body).text
    assert 5 / 0.16 < events.count("event: speech.audio.delta") < 50


def test_an_integer_of_thousands_of_digits_is_refused_before_it_is_converted():
    message = f'{{"input": "One.", "unknown": {"9" * 4000}}}'
    headers = {"Content-Type": "application/json"}
    refusal = TestClient(app_on()).post(SPEECH, content=message, headers=headers)
    assert refusal.status_code == 400 and "has 4000 digits" in refusal.text
    with configured() as socket:
        socket.send_text(message)
        assert "has 4000 digits" in socket.receive_json()["message"]


@pytest.mark.parametrize("name", ["wav", "flac"])
def test_buffered_replies_have_a_cap_that_short_ones_never_meet(monkeypatch, name):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 100)
    http = TestClient(app_on(CuedClient(patch=PATCH)))
    body = {"input": "One. " * 4, "response_format": name, "extra_params": {"segment_chars": 4}}
    size = len(http.post(SPEECH, json=body).content)
    monkeypatch.setattr(spool, "MAX_BYTES_ON_DISK", size)
    refusal = http.post(SPEECH, json=body | {"input": "One. " * 8})
    assert refusal.status_code == 507 and "ask for a stream" in refusal.text
    assert http.post(SPEECH, json=body).status_code == 200, "the room has been given back"
    monkeypatch.setattr(spool, "MAX_BYTES_ON_DISK", 0)
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", size)
    assert http.post(SPEECH, json=body).status_code == 200


def test_a_sentence_that_is_not_streamed_is_under_the_same_cap(monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 100)
    monkeypatch.setattr(spool, "MAX_BYTES_ON_DISK", size := 44 + 4 * len(PATCH))
    with configured(extra_params={"segment_chars": 4}) as socket:
        say(socket, "One. Two.")
        _, error, done, _ = receive_utterance(socket)
        assert "ask for a stream" in error["message"] and done["finish_reason"] == "error"
        for _ in range(2):
            say(socket, "One.")
            assert receive_utterance(socket)[1] == size, "the room has been given back"


def test_a_server_that_stops_ends_every_open_turn_in_its_protocol():
    async def stop():
        service.end_sessions("it is over")
        await service.wait_for_endings()
        return not service.conversations

    engine = EchoClient()
    with (
        TestClient(app_on(engine)) as http,
        http.websocket_connect("/tts/websocket") as cartesia,
        http.websocket_connect(f"{SPEECH}/stream") as speaking,
        http.websocket_connect(f"{SPEECH}/stream") as writing,
    ):
        service = http.app.state.service
        call = Call(cartesia, {"output_format": RAW})
        call.write("a", "Please wait. And")
        for socket in (writing, speaking):
            socket.send_json({"type": "session.config"})
            socket.send_json({"type": "input.text", "text": "Please wait."})
        speaking.send_json({"type": "input.done"})
        until(lambda: engine.running == 2 and not any(c.is_idle for c in service.conversations))
        assert http.portal.call(stop)
        assert "it is over" in call.read_until("a")["message"]
        _, error, done, _ = receive_utterance(speaking)
        assert "it is over" in error["message"] and done["finish_reason"] == "error"
        error, _ = receive_utterance(writing)
        assert "it is over" in error["message"]
