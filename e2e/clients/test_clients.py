"""OpenAI's own SDK, and the requests that other clients make with their default settings."""

import io
import json

import httpx
import numpy as np
import openai
import pytest
import soundfile
import soxr
from websockets.sync.client import connect

from e2e.ear import pitch
from e2e.replies import audio_of, decoded, events_of
from e2e.server import ROUTE, data_url, from_pcm
from tests.oracle import LOW, assert_same_audio
from voxcpm2_talker.audio.tags import WAV_TAG

TEXT = "hello world four two"
SAME_SEED = {"seed": 0, "voice": "alloy"}
FORMATS = {
    "mp3": ("audio/mpeg", "mp3"),
    "opus": ("audio/ogg", "opus"),
    "aac": ("audio/aac", "aac"),
    "flac": ("audio/flac", "flac"),
    "wav": ("audio/wav", "pcm_s16le"),
    "pcm": ("audio/pcm", None),
}
DELIVERIES = {
    "buffered": {"extra_body": {"seed": 0, "stream": False}},
    "raw": {"extra_body": {"seed": 0}},
    "sse": {"extra_body": {"seed": 0}, "stream_format": "sse"},
}
CLIENTS = {
    "Pipecat": {"model": "gpt-4o-mini-tts", "voice": "alloy", "response_format": "pcm"},
    "LiveKit": {"model": "gpt-4o-mini-tts", "voice": "ash", "response_format": "mp3"}
    | {"speed": 1.0, "stream_format": "sse"},
    "Open WebUI": {"model": "tts-1", "voice": "alloy"},
    "Home Assistant": {"model": "gpt-4o-mini-tts", "voice": "marin", "response_format": "mp3"}
    | {"speed": 1.0, "instructions": "None"},
}


@pytest.fixture(scope="module")
def speech(demo):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{demo.url}/v1", api_key="-", http_client=http) as client:
        yield client.with_options(max_retries=0).audio.speech


@pytest.fixture(scope="module")
def expected(demo):
    return demo.speak(TEXT, **SAME_SEED)


def assert_holds(samples, rate, expected, codec):
    want = soxr.resample(expected, 48_000, rate)
    assert 0 <= len(samples) - len(want) <= (2304 if codec in ("mp3", "aac") else 0)
    likeness = np.correlate(samples, want).max() / (want**2).sum()  # at the codec's delay
    assert likeness == pytest.approx(1, abs=0.1)


def test_the_sdk_with_no_settings_gets_mp3(speech):
    samples, rate, codec = decoded(speech.create(model="tts-1", voice="alloy", input=TEXT).content)
    assert (rate, codec) == (24_000, "mp3") and samples.std() > 0.01


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("name", FORMATS)
def test_the_sdk_in_each_format_and_delivery(speech, expected, name, delivery):
    options = {"response_format": name} | DELIVERIES[delivery]
    reply = speech.create(model="tts-1-hd", voice={"id": "alloy"}, input=TEXT, **options)
    headers, data = reply.response.headers, reply.content
    assert ("content-length" in headers) == (delivery == "buffered")
    if delivery == "sse":
        *deltas, done = events_of(reply.text)
        assert len(deltas) > 3 and {delta["response_format"] for delta in deltas} == {name}
        assert (done["type"], done["finish_reason"]) == ("speech.audio.done", "stop")
        data = audio_of(deltas)
    else:
        assert headers["content-type"] == FORMATS[name][0]
    samples, rate, codec = (from_pcm(data), 24_000, None) if name == "pcm" else decoded(data)
    assert (rate, codec) == (48_000 if name == "opus" else 24_000, FORMATS[name][1])
    assert_holds(samples, rate, expected, codec)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_with_its_default_settings_hears_its_voices_expected(demo, client):
    response = demo.post(TEXT, seed=0, **CLIENTS[client])
    data = audio_of(events_of(response.text)) if client == "LiveKit" else response.content
    samples, rate, codec = (from_pcm(data), 24_000, None) if client == "Pipecat" else decoded(data)
    assert codec == (None if client == "Pipecat" else "mp3")
    assert_holds(samples, rate, demo.speak(TEXT, seed=0, voice=CLIENTS[client]["voice"]), codec)


def test_the_word_none_is_no_instruction(demo, expected):
    assert_same_audio(demo.speak(TEXT, instructions="None", **SAME_SEED), expected)


@pytest.mark.parametrize("model", [None, "demo"])
def test_any_other_model_name_gets_buffered_wav_at_48_khz(demo, expected, model):
    response = demo.post(TEXT, model=model, **SAME_SEED)
    info = soundfile.info(io.BytesIO(response.content))
    assert (info.format, info.samplerate, info.frames) == ("WAV", 48_000, len(expected))
    assert int(response.headers["content-length"]) == 44 + 2 * len(expected) + len(WAV_TAG)


def test_usage_is_the_same_in_headers_and_in_the_last_event(demo, expected):
    headers = demo.post(TEXT, **SAME_SEED).headers
    usage = events_of(demo.post(TEXT, stream=True, **SAME_SEED).text)[-1]["usage"]
    assert usage["output_tokens"] == len(expected) // 7680
    assert usage["input_token_details"]["text_tokens"] == usage["input_tokens"] > 0
    for name in ("input", "output", "total"):
        assert int(headers[f"x-vllm-omni-{name}-tokens"]) == usage[f"{name}_tokens"]


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_keeps_the_pitch_and_streams_as_it_buffers(demo, expected, speed):
    streamed = demo.stream(TEXT, speed=speed, **SAME_SEED)
    assert len(streamed) == pytest.approx(len(expected) / speed, abs=4000)
    assert pitch(streamed) == pytest.approx(pitch(expected), rel=0.15)
    assert_same_audio(streamed, demo.speak(TEXT, speed=speed, **SAME_SEED))


def test_telephony_is_resampled_without_seams(demo, expected):
    streamed = demo.stream(TEXT, model="tts-1", sample_rate=8000, **SAME_SEED)
    assert_same_audio(streamed, soxr.resample(expected, 48_000, 8000))


def test_vllm_omnis_other_spellings_hold(demo, expected):
    assert_same_audio(demo.speak(TEXT, seed=0, speaker="alloy", language="English"), expected)
    cloned = demo.speak(TEXT, seed=0, references=[{"audio_path": data_url(LOW)}])
    assert_same_audio(cloned, demo.speak(TEXT, seed=0, ref_audio=LOW))


@pytest.mark.parametrize("stream_format", [None, "audio"])
def test_an_unknown_field_changes_nothing_and_is_named(demo, expected, stream_format):
    unknown = {"user": "me", "cfg_value": 9, "speaker": "onyx", "é,\r\n": 1, "unset": None}
    known = {"input": TEXT, "response_format": "pcm", "stream_format": stream_format} | SAME_SEED
    response = demo.http.post(ROUTE, json=known | unknown)
    assert_same_audio(from_pcm(response.content), expected)
    assert response.headers["x-ignored-fields"] == "user, cfg_value, speaker, %C3%A9%2C%0D%0A"
    assert "X-Ignored-Fields" in response.headers["access-control-expose-headers"]


@pytest.mark.parametrize("delivery", [{}, {"model": "tts-1"}, {"stream_format": "sse"}], ids=str)
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"extra_params": {"cfg": 2}}, "unknown extra_params key 'cfg'"),
        ({"extra_params": {"segment_chars": -1}}, "segment_chars"),
        ({"extra_params": {"normalize": "yes"}}, "normalize"),
        ({"extra_params": {"lora": "nobody"}}, "nobody"),
        ({"input": " "}, "text is empty"),
        ({"input": None}, "input"),
        ({"input": "a\ud800"}, "not valid Unicode"),
        ({"input": "one " * 5000, "extra_params": {"segment_chars": 0}}, "too long"),
        ({"input": "a" * 2_000_001}, "the limit is 2000000"),
        ({"voice": "nobody"}, "unknown voice 'nobody'"),
        ({"voice": {"name": "alloy"}}, "'id'"),
        ({"response_format": "ogg"}, "response_format"),
        ({"response_format": "opus", "sample_rate": 44_100}, "not supported for opus"),
        ({"sample_rate": 12_345}, "sample_rate"),
        ({"speed": 4.1}, "speed"),
        ({"speed": float("nan")}, "speed"),
        ({"word_timestamps": True, "stream_format": "audio"}, "word_timestamps"),
        ({"input": 'One <break time="2"/> two.'}, "a time with its unit"),
        ({"input": 'One <break time="6s"/>, <break time="5s"/>'}, "may last 10 s"),
        ({"input": "(calm, low)"}, "only a style"),
        ({"task_type": "Base"}, "task_type is not supported"),
        ({"ref_audio": 5}, "ref_audio"),
        ({"ref_audio": data_url(b"not audio")}, "cannot be decoded"),
        ({"ref_audio": data_url(b"not audio"), "input": "one two. " * 99}, "cannot be decoded"),
        ({"ref_audio": str(LOW), "input": "one two. " * 99}, "a path is never opened"),
        ({"ref_audio": [data_url(LOW)] * 2, "input": "one two. " * 99}, "one clip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_a_400_that_names_the_cause(demo, fields, cause, delivery):
    content = json.dumps({"input": TEXT} | delivery | fields)
    response = demo.http.post(ROUTE, content=content, headers={"content-type": "application/json"})
    assert response.status_code == response.json()["error"]["code"] == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("content", "kind"),
    [(body, "application/json") for body in (b"", b"{", b"[]", b"null", b"\xff", b"[" * 100_000)]
    + [(b'{"input": "hello"}', "text/plain")],
    ids=range(7),
)
@pytest.mark.parametrize("route", [ROUTE, f"{ROUTE}/batch"])
def test_a_body_that_is_no_json_object_is_a_400(demo, route, content, kind):
    response = demo.http.post(route, content=content, headers={"content-type": kind})
    assert response.status_code == response.json()["error"]["code"] == 400


def test_the_sdk_raises_its_own_errors(speech):
    with pytest.raises(openai.BadRequestError, match="unknown voice"):
        speech.create(model="tts-1", voice="nobody", input=TEXT)
    with pytest.raises(openai.NotFoundError, match="tts-2"):
        speech.create(model="tts-2", voice="alloy", input=TEXT)


def test_open_webui_lists_voices_and_speaks_under_its_own_base_url(demo):
    with httpx.Client(base_url=f"{demo.url}/open-webui/v1", trust_env=False, timeout=180) as http:
        assert {"id": "alloy", "name": "alloy"} in http.get("/audio/voices").json()["voices"]
        response = http.post("/audio/speech", json={"input": TEXT} | CLIENTS["Open WebUI"])
    assert decoded(response.content)[2] == "mp3"
    assert "alloy" in demo.http.get("/v1/audio/voices").json()["voices"]


def test_the_websocket_announces_the_true_rate_and_what_it_ignores(demo, expected):
    config = {"type": "session.config", "response_format": "pcm", "stream_audio": True} | SAME_SEED
    config |= {"sample_rate": 8000, "extra_params": {"cfg": 9}, "pitch": 1}
    refused = {"type": "session.config", "speed": 9, "other": 1}
    events = config, refused, {"type": "input.text", "text": TEXT}, {"type": "input.done"}
    with connect(f"ws://127.0.0.1:{demo.port}{ROUTE}/stream", proxy=None) as socket:
        for event in events:
            socket.send(json.dumps(event))
        assert json.loads(socket.recv(60))["type"] == "error"
        start, audio = json.loads(socket.recv(60)), b""
        while isinstance(message := socket.recv(60), bytes):
            audio += message
    assert len(audio) / 2 / start["sample_rate"] == len(expected) / 48_000
    assert start["ignored_fields"] == ["pitch", "extra_params.cfg"] and start["sample_rate"] == 8000
