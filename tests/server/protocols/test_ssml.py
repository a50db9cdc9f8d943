"""Voices and rates from tags on every route, and the end of a turn that is never closed."""

import pytest
from starlette.testclient import TestClient

from tests.server.echo import EchoClient, calling, spelled_by, until
from tests.server.host import app_on
from tests.server.protocols.test_websocket import configured, receive_utterance, say
from voxcpm2_talker.server.protocols.cartesia import turn
from voxcpm2_talker.synthesis.tagged_voices import MAX_VOICES

SPEECH = "/v1/audio/speech"
DIALOGUE = 'One. <voice name="Onyx">Two. </voice>Six.'
UNKNOWN = 'One. <voice name="nobody">Two.</voice> Six.'


def post(engine, text, **fields):
    body = {"input": text, "voice": "alloy", "response_format": "pcm"} | fields
    return TestClient(app_on(engine)).post(SPEECH, json=body)


def clips(engine):
    return {t: p.reference_hash for t, p in zip(engine.texts, engine.prompts, strict=True)}


def in_a_batch(engine):
    body = {"items": [{"input": DIALOGUE, "voice": "alloy"}]}
    TestClient(app_on(engine)).post(f"{SPEECH}/batch", json=body)


def on_cartesias_socket(engine):
    with calling(engine) as call:
        for character in DIALOGUE:
            call.write("a", character)
        call.say("a", "")


def on_vllm_omnis_socket(engine):
    with configured(engine, voice="alloy", split_granularity="sentence") as socket:
        say(socket, DIALOGUE)
        receive_utterance(socket)


@pytest.mark.parametrize(
    "speak",
    [lambda engine: post(engine, DIALOGUE), in_a_batch, on_cartesias_socket, on_vllm_omnis_socket],
)
def test_a_voice_tag_gives_its_words_that_voices_clip(speak):
    speak(engine := EchoClient())
    post(engine, "Gate.", voice="onyx")
    post(engine, "Go.", voice="alloy")
    found = clips(engine)
    assert found["One."] == found["Six."] == found["Go."] != found["Two."] == found["Gate."]


def test_tagged_voices_are_generated_ahead_in_a_text_that_has_no_voice_of_its_own():
    text = '<voice name="onyx">Please wait.</voice><voice name="alloy">Two.</voice>'
    with configured(engine := EchoClient(), stream_audio=True, response_format="pcm") as socket:
        say(socket, text)
        until(lambda: engine.texts == ["Please wait.", "Two."])


@pytest.mark.parametrize("stream", [False, True])
def test_an_unknown_voice_or_too_many_are_refused_before_any_audio(stream):
    many = "".join(f'<voice name="v{n}">One.</voice>' for n in range(MAX_VOICES + 1))
    for text, cause in ((UNKNOWN, "unknown voice 'nobody'"), (many, "at most 16 voices")):
        refusal = post(engine := EchoClient(), text, stream=stream)
        assert refusal.status_code == 400 and cause in refusal.text and not engine.texts


def test_an_unknown_voice_ends_only_its_turn_or_its_sentence():
    with calling() as call:
        assert "unknown voice" in call.say("a", UNKNOWN)["message"]
        assert call.say("b", "One.")["type"] == "done"
    with configured(engine := EchoClient(), voice="alloy", split_granularity="sentence") as socket:
        say(socket, UNKNOWN)
        events = [each for each in receive_utterance(socket) if isinstance(each, dict)]
    assert [e["error"] for e in events if e["type"] == "audio.done"] == [False, True, False]
    assert engine.texts == ["One.", "Six."]


def durations(call, name):
    return [end - start for _, start, end in call.words(name)]


def test_a_rate_multiplies_the_speed_for_audio_word_times_and_deadlines():
    with calling(engine := EchoClient(), generation_config={"speed": 0.5}) as call:
        call.say("a", 'One. <prosody rate="400%">Two.</prosody> Six.')
    assert durations(call, "a") == pytest.approx([0.32, 0.08, 0.32], abs=0.01)
    assert len(call.audio("a")) / 96_000 == pytest.approx(call.words("a")[-1][2], abs=0.05)
    assert sorted(each.patch_seconds for each in engine.deadlines) == [0.08, 0.32, 0.32]


def test_a_speed_may_change_with_each_message_or_by_a_tag():
    with calling(max_buffer_delay_ms=0) as call:
        call.write("a", "One. ", generation_config={"speed": 2})
        call.socket.send_json({"context_id": "a", "transcript": "Two. <bre", "continue": True})
        call.write("a", 'ak time="0s"/>Six. ', use_normalized_timestamps=False)  # as Pipecat
        call.write("a", "Ten. ", generation_config={"speed": 0.5})
        call.say("a", '<speed ratio="2"/>Go.', generation_config={"speed": 0.5})
    assert durations(call, "a") == pytest.approx([0.08, 0.08, 0.16, 0.32, 0.08], abs=0.01)


def test_a_speed_in_the_first_message_holds_when_the_sdk_repeats_the_other_settings():
    with calling(max_buffer_delay_ms=0) as call:
        call.write("a", "One. ", generation_config={"speed": 2})
        call.write("a", "Two. ")
        call.write("a", "Six. ", generation_config={"speed": 0.5})
        call.say("a", "Ten.")
    assert durations(call, "a") == pytest.approx([0.08, 0.08, 0.32, 0.08], abs=0.01)


def test_pipecats_phonemes_and_laughter_are_timed_as_they_were_written():
    text = "Go <<h|ə|l|\u02c8|oʊ>> [laughter] now."
    with calling() as call:
        for character in text:
            call.write("a", character)
        call.say("a", "")
    assert call.segments("a") == ["Go {HH AH0 L OW1} [laughing] now."]
    assert [word for word, *_ in call.words("a")] == text.split()


def test_a_turn_that_is_never_closed_ends_and_late_text_continues_it(monkeypatch):
    monkeypatch.setattr(turn, "EXPIRY_SECONDS", 0.02)
    with calling(engine := EchoClient(), max_buffer_delay_ms=0) as call:
        call.write("silent", "")
        call.write("half", "Gate <bre")
        call.write("a", '(calm)Please wait. <voice name="onyx">Two.')
        call.read_until("a", "chunk")
        call.write("b", "Go")
        assert call.read_until("b")["finish_reason"] == "stop"
        engine.released = True
        assert call.read_until("a")["finish_reason"] == "stop"
        call.socket.send_json({"context_id": "a", "transcript": "Six.</voice>", "continue": True})
        assert call.read_until("a")["finish_reason"] == "stop"
        call.say("a", "Ten.", voice="onyx")
    spoken = spelled_by(call.audio("a")).split("\n")
    assert spoken == ["(calm)Please wait.", "(calm)Two.", "(calm)Six.", "Ten.", ""]
    assert clips(engine)["(calm)Six."] == clips(engine)["Ten."] != clips(engine)["Go"]
    assert "silent" not in call.events and not any(e["done"] for e in call.events.get("half", ()))
