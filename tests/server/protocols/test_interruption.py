"""What vllm-omni's WebSocket has beyond vllm-omni's own, and the same on the HTTP routes."""

import base64
import json

import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from tests.server.echo import PATCH, EchoClient, spelled_by, until
from tests.server.host import app_on
from tests.server.protocols.test_websocket import configured, hear, say
from voxcpm2_talker.server.protocols import connection
from voxcpm2_talker.server.protocols.omni_socket import handler

LIVE = {"response_format": "pcm", "stream_audio": True}
PAUSED = 'Gate one.<break time="480ms"/>Now.'


def kinds(events):
    return [event["type"] for event in events if isinstance(event, dict)]


def test_a_cancel_ends_all_text_before_it_and_the_next_follows():
    with configured(engine := EchoClient(), **LIVE) as socket:
        socket.send_json({"type": "input.cancel"})
        say(socket, "Please wait here.")
        say(socket, "Never spoken.")
        assert socket.receive_json()["type"] == "audio.start"
        sent = len(socket.receive_bytes())
        socket.send_json({"type": "input.cancel"})
        say(socket, "Sorry.")
        (cut, first), (second,), third = hear(socket), hear(socket), hear(socket)
    assert (cut["finish_reason"], cut["total_bytes"], cut["error"]) == ("cancelled", sent, False)
    assert first["cancelled"] and second["cancelled"] and "cancelled" not in third[-1]
    assert engine.texts == ["Please wait here.", "Sorry."]


def test_clauses_are_made_ahead_with_the_style_and_a_close_lets_them_end():
    with configured(engine := EchoClient(), **LIVE, split_granularity="clause", seed=1) as socket:
        say(socket, "(calm, low)Please wait, gate one, (two) now")
        socket.send_json({"type": "session.close"})
        until(lambda: len(engine.texts) == 3)
        engine.released = True
        assert kinds(hear(socket)) == ["audio.start", "audio.done"] * 3 + ["session.done"]
        with pytest.raises(WebSocketDisconnect):
            socket.receive_json()
    assert engine.texts == [f"(calm, low){t}" for t in ("Please wait,", "gate one,", "two, now")]


def test_a_call_without_a_voice_keeps_the_one_that_it_began_with():
    with configured(engine := EchoClient()) as socket:
        for text in ("platform " * 12, "platform " * 12, "One.", "Two."):
            say(socket, text)
            hear(socket)
            socket.send_json({"type": "session.config", "response_format": "pcm"})
        socket.send_json({"type": "session.config", "instructions": "low"})
        say(socket, "Six.")
        hear(socket)
    first, _, third, fourth, described = (prompt.reference_hash for prompt in engine.prompts)
    assert third == fourth != first == described


def test_long_text_extra_params_telephone_audio_and_a_stall():
    config = {"response_format": "alaw", "stream_audio": True, "max_buffer_delay_ms": 10}
    config |= {"extra_params": {"segment_chars": 4, "cfg_value": 3}}
    with configured(engine := EchoClient(), **config) as socket:
        socket.send_json({"type": "input.text", "text": "One. Two."})
        start = socket.receive_json()
        socket.send_json({"type": "input.done"})
        *_, done, _ = hear(socket)
    assert (start["sample_rate"], done["total_bytes"]) == (8000, 2 * PATCH // 6)
    assert engine.texts == ["One.", "Two."] and engine.prompts[0].cfg_value == 3


def assert_timed(words):
    assert [word["word"] for word in words] == ["Gate", "one.", "Now."]
    assert (words[1]["end_ms"], words[2]["start_ms"], words[2]["end_ms"]) == (320, 800, 960)


@pytest.mark.parametrize("stream_audio", [True, False])
def test_word_times_and_a_pause_on_the_socket(stream_audio):
    config = {"response_format": "pcm", "stream_audio": stream_audio, "word_timestamps": True}
    with configured(EchoClient(), **config) as socket:
        say(socket, PAUSED)
        start, *chunks, done, _ = hear(socket)
    audio = b"".join(base64.b64decode(chunk["audio_b64"]) for chunk in chunks)
    assert start["word_timestamps"] and len(audio) == done["total_bytes"] == 2 * 6 * PATCH
    assert [chunk["chunk_id"] for chunk in chunks] == list(range(len(chunks)))
    assert spelled_by(audio) == "Gate one.\nNow.\n"
    assert_timed([word for chunk in chunks for word in chunk["timestamps"] or ()])


def test_word_times_a_pause_and_telephone_audio_over_http():
    def post(body, route=""):
        return TestClient(app_on(EchoClient())).post(f"/v1/audio/speech{route}", json=body)

    body = {"input": PAUSED, "word_timestamps": True, "response_format": "mulaw", "model": "tts-1"}
    whole = post(body)
    assert (len(whole.content), whole.headers["content-type"]) == (PATCH, "audio/PCMU")
    assert_timed(json.loads(whole.headers["X-Word-Timestamps"]))
    lines = post(body | {"stream": True}).text.splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    assert_timed([word for event in events for word in event.get("timestamps", ())])
    assert_timed(post({"items": [body]}, "/batch").json()["results"][0]["timestamps"])
    assert "oversize" in post(body | {"input": "a " * 200}).headers["X-Word-Timestamps-Omitted"]


def test_the_limits_on_what_waits(monkeypatch):
    monkeypatch.setattr(connection, "MAX_UNSPOKEN", 20)
    monkeypatch.setattr(handler, "MAX_UTTERANCES", 2)
    with configured(engine := EchoClient()) as socket:
        say(socket, "Please wait here.")
        socket.receive_json()
        socket.send_json({"type": "input.text", "text": "a" * 21})
        assert "at most 20 characters" in socket.receive_json()["message"]
        say(socket, "One.")
        socket.send_json({"type": "input.text", "text": "Two."})
        assert "at most 2 utterances" in socket.receive_json()["message"]
        engine.released = True
        assert [hear(socket)[-1]["total_sentences"] for _ in range(2)] == [1, 1]
