"""Voices by name: built in, mapped, precomputed and uploaded."""

import pytest

from e2e.ear import pitch, transcribe, words_of
from e2e.voices import TRANSCRIPT, voice_of
from tests.oracle import HIGH, LOW, assert_same_audio
from voxcpm2_talker import Engine
from voxcpm2_talker.voices.built_in import BUILT_IN_VOICES

SENTENCE = "Hello, the next train leaves platform four at ten fifteen."
HELLO = {"text": "Hello.", "seed": 0, "max_new_tokens": 4}
MODES = ["reference", "continuation", "ref_continuation"]


@pytest.mark.parametrize(
    ("name", "instructions", "voice"),
    [("alloy", None, "high"), ("cedar", None, "low"), ("onyx", "Speak cheerfully.", "low")],
)
def test_an_openai_name_is_intelligible(demo, name, instructions, voice):
    audio = demo.speak(SENTENCE, voice=name, instructions=instructions, seed=0)
    assert voice_of(pitch(audio)) == voice
    assert transcribe(audio) == words_of(SENTENCE)


def test_each_openai_name_is_one_of_the_two_clips(demo):
    clips = {"high": demo.speak(**HELLO, ref_audio=HIGH), "low": demo.speak(**HELLO, ref_audio=LOW)}
    for name, spec in BUILT_IN_VOICES.items():
        assert_same_audio(demo.speak(**HELLO, voice={"id": name}), clips[spec.register])


def test_a_mapped_voice_is_its_clip_and_transcript(demo):
    want = demo.speak(**HELLO, ref_audio=LOW, ref_text=TRANSCRIPT.strip())
    assert_same_audio(demo.speak(**HELLO, voice="porter"), want)


@pytest.mark.parametrize("mode", MODES)
def test_a_precomputed_voice_is_the_clip_that_it_was_made_from(demo, mode):
    want = demo.speak(**HELLO, ref_audio=LOW, ref_text=TRANSCRIPT, mode=mode)
    assert_same_audio(demo.speak(**HELLO, voice=mode), want)


@pytest.mark.parametrize("name", ["porter", *MODES])
def test_instructions_are_not_read_aloud(demo, name):
    audio = demo.speak(SENTENCE, voice=name, instructions="Thank you, please wait.", seed=0)
    assert voice_of(pitch(audio)) == "low"
    assert transcribe(audio) == words_of(SENTENCE)


@pytest.mark.parametrize(("name", "cause"), [("misshapen", "has shape"), ("non_finite", "NaN")])
def test_a_faulty_profile_is_left_out_and_named(demo, name, cause):
    assert "unknown voice" in demo.post("Hello.", voice=name).text
    assert any(f"voice {name}:" in line and cause in line for line in demo.log.splitlines())


def test_both_listings_have_every_kind_of_voice(demo):
    names = demo.http.get("/v1/audio/voices").json()["voices"]
    assert {"default", "porter", *MODES, *BUILT_IN_VOICES} <= set(names)
    objects = demo.http.get("/open-webui/v1/audio/voices").json()["voices"]
    assert [voice["id"] for voice in objects] == names


def test_open_webuis_base_url_speaks(demo):
    request = {"model": "tts-1", "voice": "porter", "input": "Hello."}
    response = demo.http.post("/open-webui/v1/audio/speech", json=request)
    assert (response.status_code, response.headers["content-type"]) == (200, "audio/mpeg")


@pytest.mark.parametrize("name", ["default", "porter", "reference"])
def test_an_upload_cannot_take_the_operators_names(demo, name):
    response = demo.upload(name, HIGH.read_bytes())
    assert response.status_code == 400 and "reserved" in response.text


def test_an_upload_takes_an_openai_name_for_python_too_until_it_is_deleted(demo, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(demo.log_path.with_name("voices")))
    built_in = demo.speak(**HELLO, voice="sage")
    demo.upload("Sage", LOW.read_bytes(), ref_text=TRANSCRIPT).raise_for_status()
    want = demo.speak(**HELLO, voice="porter")
    assert_same_audio(demo.speak(**HELLO, voice="sage"), want)
    assert_same_audio(Engine("demo", device="cpu").speak(**HELLO, voice="sage").audio, want)
    demo.http.delete("/v1/audio/voices/sage").raise_for_status()
    assert_same_audio(demo.speak(**HELLO, voice="sage"), built_in)
