"""What vllm-omni's WebSocket has beyond vllm-omni's own, and the same on the HTTP routes."""

import base64
import json
import time

import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from tests.oracle import LOW
from tests.server.echo import PATCH, EchoClient, spelled_by, until
from tests.server.host import CuedClient, app_on
from tests.server.protocols.test_websocket import configured, receive_utterance, say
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
        (cut, first), (second,), third = (
            receive_utterance(socket),
            receive_utterance(socket),
            receive_utterance(socket),
        )
    assert (cut["finish_reason"], cut["total_bytes"], cut["error"]) == ("cancelled", sent, False)
    assert first["cancelled"] and second["cancelled"] and "cancelled" not in third[-1]
    assert engine.texts == ["Please wait here.", "Sorry."]


def test_clauses_are_made_ahead_with_the_style_and_a_close_lets_them_end():
    with configured(engine := EchoClient(), **LIVE, split_granularity="clause", seed=1) as socket:
        say(socket, "(calm, low)Please wait, gate one, (two) now")
        socket.send_json({"type": "session.close"})
        until(lambda: len(engine.texts) == 3)
        engine.released = True
        assert kinds(receive_utterance(socket)) == ["audio.start", "audio.done"] * 3 + [
            "session.done"
        ]
        with pytest.raises(WebSocketDisconnect):
            socket.receive_json()
    assert engine.texts == [f"(calm, low){t}" for t in ("Please wait,", "gate one,", "two, now")]


def test_a_call_without_a_voice_keeps_the_one_that_it_began_with():
    with configured(engine := EchoClient()) as socket:
        for text in ("platform " * 12, "platform " * 12, "One.", "Two."):
            say(socket, text)
            receive_utterance(socket)
            socket.send_json({"type": "session.config", "response_format": "pcm"})
        socket.send_json({"type": "session.config", "instructions": "low"})
        say(socket, "Six.")
        receive_utterance(socket)
    first, _, third, fourth, described = (prompt.reference_hash for prompt in engine.prompts)
    assert third == fourth != first == described


def test_long_text_extra_params_telephone_audio_and_a_stall():
    config = {"response_format": "alaw", "stream_audio": True, "max_buffer_delay_ms": 10}
    config |= {"extra_params": {"segment_chars": 4, "cfg_value": 3}}
    with configured(engine := EchoClient(), **config) as socket:
        socket.send_json({"type": "input.text", "text": "One. Two."})
        start = socket.receive_json()
        socket.send_json({"type": "input.done"})
        *_, done, _ = receive_utterance(socket)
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
        start, *chunks, done, _ = receive_utterance(socket)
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
        assert [receive_utterance(socket)[-1]["total_sentences"] for _ in range(2)] == [1, 1]


def test_the_engine_is_told_the_speed():
    with configured(engine := EchoClient(), **LIVE, speed=2) as socket:
        say(socket, "One.")
        receive_utterance(socket)
    assert engine.deadlines[0].patch_seconds == 0.08


def test_a_continuation_gets_the_style_only_once():
    clip = {"ref_audio": base64.b64encode(LOW.read_bytes()).decode(), "ref_text": "Hi."}
    with configured(engine := EchoClient(), split_granularity="sentence", **clip) as socket:
        say(socket, "(calm)Gate one. Gate two. Gate six.")
        receive_utterance(socket)
    assert sum("calm" in text for text in engine.texts) == 1 and len(engine.texts) == 3


def test_the_voice_default_in_any_case_waits_for_the_opening():
    config = LIVE | {"voice": "Default", "split_granularity": "sentence"}
    with configured(engine := EchoClient(), **config) as socket:
        say(socket, "Please wait here. Gate two.")
        socket.receive_json()
        socket.receive_bytes()
        time.sleep(0.2)  # room for the second sentence to start too early
        assert engine.texts == ["Please wait here."]
        engine.released = True
        receive_utterance(socket)
    assert [len(prompt.reference) > 0 for prompt in engine.prompts] == [False, True]


@pytest.mark.parametrize(
    ("text", "spoken"),
    [("...", []), ("(Please go.)", ["Please go."]), ("One. ... Two.", ["One.", "Two."])],
)
def test_a_sentence_without_words_is_no_error_and_an_aside_is_spoken(text, spoken):
    with configured(engine := EchoClient(), split_granularity="sentence") as socket:
        say(socket, text)
        events = receive_utterance(socket)
    assert kinds(events) == ["audio.start", "audio.done"] * len(spoken) + ["session.done"]
    assert engine.texts == spoken


def test_a_failed_sentence_ends_only_itself_and_the_cap_holds_for_each():
    config = LIVE | {"split_granularity": "sentence", "voice": "alloy", "max_new_tokens": 2}
    with configured(engine := CuedClient({1: ["fails"]}), **config) as socket:
        say(socket, 'One. Two. <break time="soon"/> Six. Ten.')
        events = [event for event in receive_utterance(socket) if isinstance(event, dict)]
    reasons = [event["finish_reason"] for event in events if event["type"] == "audio.done"]
    assert reasons == ["stop", "error", "error", "stop"]
    assert [prompt.max_patches for prompt in engine.asked] == [2, 2, 2]
