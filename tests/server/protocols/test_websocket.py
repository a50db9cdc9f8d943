"""vllm-omni's WebSocket protocol, as our own server answers it."""

import json
import random
import time
from contextlib import contextmanager

import pytest
import regex
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from tests.server.host import CuedClient, app_on
from voxcpm2_talker.server.protocols.omni_socket import handler
from voxcpm2_talker.text.sentences import LIST_NUMBER
from voxcpm2_talker.text.streaming import Splitter

STREAM = "/v1/audio/speech/stream"


@contextmanager
def configured(client=None, **config):
    with TestClient(app_on(client)).websocket_connect(STREAM) as socket:
        socket.send_json({"type": "session.config"} | config)
        yield socket


def say(socket, text):
    socket.send_json({"type": "input.text", "text": text})
    socket.send_json({"type": "input.done"})


def receive_utterance(socket):
    """An utterance's events. Each frame of audio stands as its size."""
    events = []
    while not events or not isinstance(events[-1], dict) or events[-1]["type"] != "session.done":
        message = socket.receive()
        events.append(json.loads(message["text"]) if "text" in message else len(message["bytes"]))
    return events


def test_the_events_of_an_utterance():
    ids = {"utterance_index": 1, "sentence_index": 0}
    ending = {"total_bytes": 44 + 4 * 7680, "error": False, "finish_reason": "stop"}
    with configured() as socket:
        say(socket, " ")
        say(socket, " One. Two. ")
        assert receive_utterance(socket) == [
            {"type": "session.done", "utterance_index": 0, "total_sentences": 0}
        ]
        start, *rest = receive_utterance(socket)
    assert start == {"type": "audio.start", **ids, "sentence_text": "One. Two."} | {
        "format": "wav",
        "sample_rate": 48_000,
    }
    done = {"type": "session.done", "utterance_index": 1, "total_sentences": 1}
    assert rest == [44 + 4 * 7680, {"type": "audio.done", **ids, **ending}, done]


def test_a_sentence_that_fails_midway_says_to_discard_its_audio():
    client = CuedClient({0: ["fails"]})
    with configured(client, response_format="pcm", stream_audio=True) as socket:
        say(socket, "One.")
        say(socket, "Two.")
        (*_, error, done, _), (*_, after, _) = receive_utterance(socket), receive_utterance(socket)
    assert "planted" in error["message"] and error["action"] == "discard"
    assert (done["error"], done["finish_reason"], after["finish_reason"]) == (True, "error", "stop")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("[" * 100_000, "Invalid JSON"),
        ("[]", "must be JSON objects"),
        ('{"type": "input.text", "text": 5}', "requires a string"),
        ('{"type": "\\ud800"}', "Unknown message type"),
        (json.dumps({"type": "input.text", "text": "a" * 140_000}), "too large"),
        ('{"type": "session.config", "model": "tts-1"}', "does not exist"),
        ('{"type": "session.config", "stream_audio": true}', "response_format='pcm'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_message_is_refused_and_the_session_goes_on(message, cause):
    with configured() as socket:
        socket.send_text(message)
        assert cause in socket.receive_json()["message"]
        say(socket, "One.")
        assert receive_utterance(socket)[-1]["total_sentences"] == 1


def test_a_config_cannot_change_amid_an_utterance():
    with configured() as socket:
        socket.send_json({"type": "input.text", "text": "One"})
        socket.send_json({"type": "session.config", "response_format": "pcm"})
        assert "in progress" in socket.receive_json()["message"]
        say(socket, " two.")
        assert receive_utterance(socket)[0]["format"] == "wav"


@pytest.mark.parametrize(
    ("first", "cause"), [({"type": "input.done"}, "Expected"), (None, "Timeout")]
)
def test_a_connection_without_a_config_is_closed(monkeypatch, first, cause):
    monkeypatch.setattr(handler, "CONFIG_SECONDS", 60 if first else 0)
    with TestClient(app_on()).websocket_connect(STREAM) as socket:
        if first:
            socket.send_json(first)
        assert cause in socket.receive_json()["message"]
        with pytest.raises(WebSocketDisconnect):
            socket.receive_json()


def test_a_client_that_leaves_stops_a_sentence_of_which_nothing_is_being_sent():
    def wait_until_running(count):
        for _ in range(6000):
            if client.running == count:
                return
            time.sleep(0.01)
        pytest.fail(f"{count} never ran")

    with configured(client := CuedClient({0: ["stalls"]})) as socket:
        say(socket, "One.")
        wait_until_running(1)
        socket.close()
        wait_until_running(0)


@pytest.mark.parametrize("granularity", ["none", "sentence", "clause"])
def test_text_is_split_where_vllm_omni_splits_it(vllm_omni, granularity):
    from vllm_omni.entrypoints.openai.speech_text_splitter import SpeechTextSplitter

    words = [" Dr", " e.g", " J", " no", "Go", "3", "14", "你好", " ", " ", "\n", *'...,;!?")。，…']
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices(words, k=12))
        cuts = sorted(rng.choices(range(len(text)), k=3))
        parts = [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        ours, stock = Splitter(granularity), SpeechTextSplitter(granularity)
        want = [*map(stock.feed, parts), stock.flush()]
        # It parts a list's number from its item, and we do not.
        if not any(regex.search(rf"{LIST_NUMBER}\.", unit) for units in want for unit in units):
            assert [*map(ours.feed, parts), ours.flush()] == want, parts
