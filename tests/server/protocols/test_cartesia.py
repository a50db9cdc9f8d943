"""Cartesia's three routes."""

import base64
import io
import json

import numpy as np
import pytest
import soundfile
from starlette.testclient import TestClient, WebSocketDenialResponse
from starlette.websockets import WebSocketDisconnect

from tests.server.echo import PATCH, RAW, EchoClient, calling, spelled_by, until
from tests.server.host import CuedClient, app_on
from voxcpm2_talker.server.middleware.auth import take_keys
from voxcpm2_talker.server.protocols import connection
from voxcpm2_talker.server.protocols.cartesia import socket as cartesia

WHOLE = {"model_id": "sonic-3", "transcript": "Gate one.", "output_format": RAW}
TELEPHONE = {"container": "raw", "encoding": "pcm_mulaw", "sample_rate": 8000}


def test_speech_starts_at_the_first_clause_and_goes_on_in_sentences():
    with calling() as call:
        for message in ("Good mor", "ning, the 3.", "5 tr"):
            call.write("a", message)
        call.read_until("a", "timestamps")
        call.say("a", "ain is here, sir. Go on. Now. It leaves from gate two.")
    assert call.segments("a") == [
        "Good morning,",
        "the 3.5 train is here, sir.",
        "Go on. Now. It leaves from gate two.",
    ]
    assert call.events["a"][-1] == {"type": "done", "context_id": "a", "done": True} | {
        "status_code": 200,
        "finish_reason": "stop",
    }


def test_later_segments_are_made_while_the_first_is_being_spoken():
    with calling(engine := EchoClient()) as call:
        call.write("a", "Please wait. Gate one is closing. Go to the other one now.", False)
        until(lambda: len(engine.texts) == 3)
        engine.released = True
        call.read_until("a")
    assert call.segments("a") == [
        "Please wait.",
        "Gate one is closing.",
        "Go to the other one now.",
    ]


@pytest.mark.parametrize("delay", [0, 20, None])
def test_text_that_stalls_is_spoken_but_for_half_a_tag(delay):
    with calling(max_buffer_delay_ms=delay) as call:
        call.write("a", "Gate one <break ti")
        call.read_until("a", "timestamps")
        call.say("a", 'me="320ms"/>two')
    assert call.segments("a") == ["Gate one", "two"]
    assert call.words("a")[-1][1] == pytest.approx(2 * 0.16 + 0.32)


def test_a_flush_is_answered_after_all_its_audio_even_through_the_resampler():
    with calling(output_format=TELEPHONE) as call:
        for number in (1, 2):
            call.write("a", "One", flush=True)
            flushed = call.read_until("a", "flush_done")
            assert (flushed["flush_id"], flushed["flush_done"]) == (number, True)
            assert len(call.audio("a")) == number * PATCH // 6
            assert call.events["a"][-2]["flush_id"] == number
        assert call.say("a", " ")["type"] == "done"


def test_a_cancel_frees_the_only_place_for_the_turn_behind_it():
    with calling(engine := EchoClient(), limit=1) as call:
        call.write("a", "Please wait here. Gate one. Gate two. ")
        call.read_until("a", "chunk")
        call.cancel("a")
        call.cancel("never opened")
        assert call.say("b", "Sorry.")["type"] == "done"
        assert engine.running == 0
    assert (call.segments("a"), call.segments("b")) == (["Please w"], ["Sorry."])
    assert call.events["a"][-1]["finish_reason"] == "cancelled" and len(call.events) == 2


def test_turns_do_not_wait_for_each_other_and_all_end_with_the_socket():
    with calling(engine := EchoClient()) as call:
        call.write("a", "Please wait here.", False)
        call.read_until("a", "chunk")
        assert call.say("b", "Sorry.")["type"] == "done" and engine.running == 1
        call.socket.close()
        until(lambda: engine.running == 0)


def test_a_client_that_names_none_of_our_voices_gets_the_same_one_on_every_socket():
    engine = EchoClient()
    for voice in (None, "default", {"mode": "id", "id": "f786b574-daa5-4673-aa0c-cbe3e8534c02"}):
        with calling(engine, voice=voice) as call:
            call.say("a", "One.")
    with calling(engine, voice="Onyx") as call:
        call.say("a", "One.")
    *unnamed, onyx = (prompt.reference_hash for prompt in engine.prompts)
    assert len({*unnamed}) == 1 and unnamed[0] and onyx not in unnamed


def test_tags_are_never_read_and_a_style_holds_for_the_turn_but_an_aside_is_spoken():
    with calling() as call:
        call.write("a", '<emotion value="sad" />(calm. low)It is <spell>AB</spell>, sir. ')
        call.say("a", '<volume ratio="1.2"/>(Gate two.) Go.')
    assert call.segments("a") == ["(calm. low)It is AB, sir.", "(calm. low)Gate two. Go."]
    assert [word for word, *_ in call.words("a")] == "It is AB, sir. (Gate two.) Go.".split()  # noqa: SIM905


def test_word_times_are_those_of_the_audio_that_was_sent_and_the_words_as_written():
    settings = {"generation_config": {"speed": 2}, "extra_params": {"normalize": True}}
    with calling(**settings) as call:
        call.say("a", 'Gate 12. <break time="1s"/>Now.')
        assert (seconds := len(call.audio("a")) / 96_000) == pytest.approx(0.74, abs=0.03)
    gate, twelve, now = call.words("a")
    assert (gate[:2], twelve[0], now[0]) == (("Gate", 0), "12.", "Now.")
    assert (twelve[2], now[1], now[2]) == pytest.approx((0.16, 0.66, seconds), abs=0.03)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"voice": "nobody"}, "unknown voice 'nobody'"),
        ({"voice": {"mode": "embedding", "embedding": [0.1]}}, "'id'"),
        ({"model_id": "tts-9"}, "tts-9"),
        ({"output_format": None}, "output_format"),
        ({"output_format": RAW | {"container": "mp3"}}, "must be raw"),
        ({"output_format": RAW | {"sample_rate": 7}}, "sample_rate=7"),
        ({"generation_config": {"speed": 9}}, "generation_config.speed"),
        ({"extra_params": {"cfg": 1}}, "unknown extra_params"),
        ({"transcript": 5}, "transcript"),
        ({"transcript": "a\ud800"}, "nicode"),
        ({"transcript": "a" * 140_000}, "send several"),
        ({"transcript": '<break time="soon"/> '}, "with its unit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_ends_its_turn_and_no_other(fields, cause):
    with calling() as call:
        call.write("good", "Gate ")
        call.write("bad", "One, ", **fields)
        error = call.read_until("bad")
        call.write("bad", "the rest of it. ")
        call.write("bad", "", False)
        call.say("good", "one.")
        assert call.say("bad", "Again.")["type"] == "done"
    assert cause in error["message"] and error["done"] is False and error["title"]
    assert (call.segments("good"), call.segments("bad")) == (["Gate one."], ["Again."])


@pytest.mark.parametrize("message", ["{", "[]", '{"context_id": 5}', '{"cancel": true}'])
def test_an_error_that_has_no_turn_still_has_the_field(message):
    with calling() as call:
        call.socket.send_text(message)
        assert call.read_until(None)["status_code"] == 400
        assert call.say("a", "One.")["type"] == "done"


def test_a_failed_generation_and_a_turn_that_is_only_a_style_are_errors():
    with calling(CuedClient({0: ["fails"]})) as call:
        assert "planted" in call.say("a", "One.")["message"]
        assert "only a style" in call.say("b", '(calm)<break time="1s"/>')["message"]
        assert call.say("c", "")["type"] == "done"


def test_the_limits_on_turns_and_on_unspoken_text(monkeypatch):
    monkeypatch.setattr(connection, "MAX_UNSPOKEN", 10)
    with calling() as call:
        call.write("a", "Gate one")
        assert "at most 10 characters" in call.say("b", "Gate")["message"]
        for turn in range(cartesia.MAX_TURNS - 1):
            call.write(str(turn), "")
        assert call.say("c", "")["status_code"] == 429
        monkeypatch.setattr(cartesia, "STALE_SECONDS", 0)
        assert call.say("c", "")["type"] == call.events["0"][-1]["type"] == "done"
        assert "a" not in call.events, "it has text that is yet to be spoken"


def test_the_limit_on_sockets_counts_both_protocols(monkeypatch):
    monkeypatch.setattr(connection, "MAX_SOCKETS", 1)
    client = TestClient(app_on())
    for _ in range(2):
        with client.websocket_connect("/v1/audio/speech/stream"):
            with pytest.raises(WebSocketDenialResponse) as refusal:
                client.websocket_connect("/tts/websocket").__enter__()
            assert refusal.value.status_code == 429


@pytest.mark.parametrize(
    ("query", "headers"),
    [("?api_key=k", {}), ("", {"X-API-Key": "k"}), ("", {"Authorization": "Bearer k"})],
)
def test_the_key_may_be_in_three_places(query, headers):
    client = TestClient(app_on(api_keys=["k"]))
    for route in ("/tts/bytes", "/tts/sse"):
        assert client.post(route + query, json=WHOLE, headers=headers).status_code == 200
        assert client.post(f"{route}?api_key=x", json=WHOLE).status_code == 401
    with client.websocket_connect(f"/tts/websocket{query}", headers=dict(headers)):
        pass
    with pytest.raises(WebSocketDisconnect):
        client.websocket_connect("/tts/websocket", headers={"X-API-Key": "x"}).__enter__()
    assert client.get("/v1/models?api_key=k", headers={"X-API-Key": "k"}).status_code == 401


def test_the_scope_that_uvicorn_logs_from_loses_the_key():
    scope = {"headers": [], "query_string": b"a=1&api%5Fkey=secret"}
    assert take_keys(scope, True) == ["secret"] and scope["query_string"] == b"a=1"


@pytest.mark.parametrize(
    ("output", "subtype"),
    [
        ({"container": "wav", "encoding": "pcm_f32le"}, "FLOAT"),
        ({"container": "wav", "encoding": "pcm_alaw"}, "ALAW"),
        ({"container": "mp3", "bit_rate": 64_000}, "MPEG_LAYER_III"),
    ],
)
def test_bytes_in_a_container(output, subtype):
    body = WHOLE | {"output_format": output | {"sample_rate": 24_000}, "save": True}
    body |= {"generation_config": {"volume": 2}}
    response = TestClient(app_on()).post("/tts/bytes", json=body)
    with soundfile.SoundFile(io.BytesIO(response.content)) as file:
        assert (file.subtype, file.samplerate) == (subtype, 24_000)
        assert np.median(file.read()) == pytest.approx(2000 / 32768, rel=0.1)
    assert response.headers["X-Ignored-Fields"] == "save"


def events_of(client, **fields):
    lines = TestClient(app_on(client)).post("/tts/sse", json=WHOLE | fields).text.splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]


def test_server_sent_events():
    events = events_of(EchoClient(), add_timestamps=True, context_id="a")
    audio = b"".join(base64.b64decode(event.get("data", "")) for event in events)
    assert spelled_by(audio) == "Gate one.\n" and {e["context_id"] for e in events} == {"a"}
    assert events[-2]["word_timestamps"]["words"] == ["Gate", "one."] and events[-1]["done"]
    *_, last = events_of(CuedClient({0: ["fails"]}))
    assert last["type"] == "error" and "planted" in last["message"]
    refused = TestClient(app_on()).post("/tts/sse", json=WHOLE | {"voice": "nobody"})
    assert refused.status_code == 400


@pytest.mark.parametrize("text", ["...", '<emotion value="sad"/>'])
def test_a_turn_without_words_ends_with_a_moment_of_silence(text):
    """LiveKit repeats a turn that has text and no audio, for seconds."""
    with calling(engine := EchoClient()) as call:
        assert call.say("a", text)["finish_reason"] == "stop"
    assert call.audio("a") == bytes(2 * 960) and not engine.texts
    assert [event["type"] for event in events_of(engine, transcript=text)] == ["chunk", "done"]
