"""What the server refuses, and the fields that only HTTP has."""

import base64
import io

import numpy as np
import pytest
import soundfile

from e2e.server import data_url
from tests.oracle import HIGH, LOW, assert_same_audio
from tests.sounds import browser_webm, nan_wav, phone_m4a, speech, written


@pytest.mark.parametrize("stream_format", [None, "audio"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"text": " "}, "text is empty"),
        ({"text": "\u200b\u2060"}, "text is empty"),
        ({"text": "..."}, "nothing to speak"),
        ({"text": "a" * 10**6}, "the limit is 131072"),
        ({"ref_audio": written(np.zeros(61 * 8000), 8000)}, "limit of 60 seconds"),
        ({"ref_audio": str(LOW)}, "a path is never opened"),
        ({"cfg_value": 11}, "from 0 to 10"),
        ({"text": "a\ud800"}, "not valid Unicode"),
        ({"text": "word " * 2000}, "too long for the context of 4096"),
        ({"voice": "nobody"}, "unknown voice 'nobody'"),
        ({"cfg_value": "high"}, "cfg_value"),
        ({"inference_timesteps": 1000}, "inference_timesteps"),
        ({"mode": "continuation"}, "needs ref_audio"),
        ({"extra_params": {"cfg": 2}}, "unknown extra_params key 'cfg'"),
        ({"speaker_embedding": [0.1]}, "speaker_embedding is not supported"),
        ({"duration_seconds": 3}, "duration_seconds is not supported"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"sample_rate": 12_345}, "sample_rate"),
        ({"ref_text": "No clip"}, "needs ref_audio"),
        ({"ref_audio": b"not audio"}, "cannot be decoded"),
        ({"ref_audio": nan_wav()}, "NaN"),
        ({"ref_audio": "data:audio/wav;base64,@@"}, "not base64"),
        ({"ref_audio": "data:audio/wav,abc"}, "base64"),
        ({"ref_audio": [data_url(LOW)] * 2}, "one clip"),
        ({"ref_audio": LOW.as_uri()}, "--allowed-local-media-path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_a_400_that_names_the_cause(server, options, cause, stream_format):
    response = server.post(**{"text": "Hi", "stream_format": stream_format} | options)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_a_url_is_not_fetched_unless_the_operator_allows_it(server):
    response = server.post("Hi", ref_audio=f"http://127.0.0.1:{server.port}/not-fetched")
    assert response.status_code == 400 and "--allowed-media-domains" in response.text
    assert "GET /not-fetched" not in server.log


@pytest.mark.parametrize("make", [LOW.read_bytes, phone_m4a, browser_webm])
@pytest.mark.parametrize(
    "spell",
    [
        lambda clip: base64.b64encode(clip).decode(),
        lambda clip: base64.encodebytes(clip).decode(),
        lambda clip: base64.urlsafe_b64encode(clip).decode().rstrip("="),
        lambda clip: data_url(clip).replace("audio/wav", "video/webm;codecs=opus"),
        lambda clip: data_url(clip).replace("audio/wav", "video/webm;codecs=vp8,opus"),
        lambda clip: data_url(clip).replace("audio/wav", ""),
    ],
    ids=["bare", "in lines", "URL-safe", "another type", "a comma in its type", "no type"],
)
def test_a_clip_however_it_is_spelled(server, solo, make, spell):
    request = {"text": "Hi", "seed": 0, "max_new_tokens": 2, "ref_audio": make()}
    generation = server.speak(**request | {"ref_audio": spell(request["ref_audio"])})
    assert_same_audio(generation, solo(request, among_others=False))


def test_no_seed_gives_a_fresh_generation(server):
    first, second = (server.speak("Hi", max_new_tokens=2) for _ in range(2))
    assert not np.array_equal(first, second)


def test_a_control_token_is_spoken_as_text_and_a_hint_changes_nothing(server):
    hinted = server.speak("<s>Hi", seed=0, language="English", voice="Default")
    assert_same_audio(hinted, server.speak("<s>Hi", seed=0))


def test_a_leading_bracket_is_a_style_or_is_spoken(server):
    def speak(text, **options):
        return server.speak(text, seed=0, max_new_tokens=2, **options)

    assert_same_audio(speak("(It is late.) Go."), speak("It is late. Go."))
    assert_same_audio(speak("(calm)Go."), speak("Go.", instructions="calm"))


@pytest.mark.parametrize("rate", [8_000, 44_100])
def test_sample_rate(server, rate):
    options = {"max_new_tokens": 3, "sample_rate": rate}
    info = soundfile.info(io.BytesIO(server.post("Hi", **options).content))
    assert (info.samplerate, info.frames) == (rate, 0.48 * rate)
    assert len(server.stream("Hi", **options)) == info.frames


def test_a_saved_voice_is_its_clip_and_transcript(server):
    server.upload("Low", LOW.read_bytes(), ref_text="In the clip.").raise_for_status()
    shorter = written(speech(16_000, 0.4), 16_000)

    def speak(**options):
        return server.speak("Hi", seed=0, **options)

    assert_same_audio(speak(voice="low", ref_audio=HIGH), speak(ref_audio=HIGH))
    assert_same_audio(speak(voice="low", ref_audio=shorter), speak(ref_audio=shorter))
    assert_same_audio(speak(voice="low"), speak(ref_audio=LOW, ref_text="In the clip."))
    assert_same_audio(speak(voice="low", ref_text=""), speak(ref_audio=LOW))
    server.http.delete("/v1/audio/voices/low").raise_for_status()
    assert server.post("Hi", voice="low").status_code == 400
