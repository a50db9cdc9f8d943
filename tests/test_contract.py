"""The same text, voice, style, speed and seed give the same speech through every way in.

Every engine has one batch slot. Batching changes audio by rounding, which can tip the quantiser.
"""

import base64
import json

import numpy as np
import pytest
import soundfile
from starlette.testclient import TestClient

from tests.server.echo import Call
from tests.server.host import app_on
from voxcpm2_talker import Book, Engine
from voxcpm2_talker.api.base import internals_of
from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.say import command

TEXT = '(calm)Gate one. Bus two. <break time="0.4s"/> Gate one.'
RATE = 24_000
EXTRA = {"segment_chars": 10, "inference_timesteps": 2}
FIELDS = {"voice": "onyx", "speed": 1.25, "seed": 7, "sample_rate": RATE}
OPTIONS = FIELDS | EXTRA
BODY = FIELDS | {"response_format": "pcm", "extra_params": EXTRA}
CARTESIA = {
    "voice": FIELDS["voice"],
    "seed": FIELDS["seed"],
    "generation_config": {"speed": FIELDS["speed"]},
    "output_format": {"sample_rate": RATE},
    "extra_params": EXTRA,
}
SPEECH = "/v1/audio/speech"


@pytest.fixture(scope="module")
def demo():
    return Engine("demo", device="cpu", max_batch_size=1)


@pytest.fixture(scope="module")
def http(demo):
    with TestClient(app_on(internals_of(demo).synthesizer.client)) as client:
        yield client


@pytest.fixture(scope="module")
def assert_same_speech(demo):
    speech = demo.speak(TEXT, **OPTIONS)
    assert [word.text for word in speech.words] == ["Gate", "one.", "Bus", "two.", "Gate", "one."]
    assert np.abs(speech.audio).max() > 0.1, "silence would prove nothing"

    def compare(audio):
        samples = np.frombuffer(audio, "<i2") / 32768 if isinstance(audio, bytes) else audio
        np.testing.assert_allclose(samples, speech.audio, atol=2 / 32768)

    return compare


@pytest.mark.parametrize("delivery", [{}, {"stream_format": "audio"}], ids=["buffered", "stream"])
def test_http(http, assert_same_speech, delivery):
    assert_same_speech(http.post(SPEECH, json=BODY | delivery | {"input": TEXT}).content)


def test_a_batch(http, assert_same_speech):
    answer = http.post(f"{SPEECH}/batch", json=BODY | {"items": [{"input": TEXT}]}).json()
    assert_same_speech(base64.b64decode(answer["results"][0]["audio_data"]))


@pytest.mark.parametrize("stream_audio", [False, True])
def test_vllm_omnis_socket(http, assert_same_speech, stream_audio):
    audio = b""
    with http.websocket_connect(f"{SPEECH}/stream") as socket:
        socket.send_json(BODY | {"type": "session.config", "stream_audio": stream_audio})
        socket.send_json({"type": "input.text", "text": TEXT})
        socket.send_json({"type": "input.done"})
        message = {}
        while json.loads(message.get("text", "{}")).get("type") != "session.done":
            message = socket.receive()
            audio += message.get("bytes", b"")
    assert_same_speech(audio)


def test_cartesias_socket(http, assert_same_speech):
    with http.websocket_connect("/tts/websocket") as socket:
        call = Call(socket, CARTESIA)
        call.say("a", TEXT)
    assert_same_speech(call.audio("a"))


def test_cartesias_bytes(http, assert_same_speech):
    assert_same_speech(http.post("/tts/bytes", json=CARTESIA | {"transcript": TEXT}).content)


def test_python(demo, assert_same_speech):
    assert_same_speech(np.concatenate([chunk.audio for chunk in demo.stream(TEXT, **OPTIONS)]))
    assert_same_speech(demo.speak_many([TEXT], **OPTIONS)[0].audio)


def test_say(assert_same_speech, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "MAX_BATCH_SIZE", 1)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    assert main(["say", TEXT, f"-o={tmp_path}/a.wav", "--model=demo", "--device=cpu", *flags]) == 0
    assert_same_speech(soundfile.read(tmp_path / "a.wav")[0])


def test_a_book_when_it_is_made_and_when_it_is_kept(demo, assert_same_speech, tmp_path):
    for made in ((1, 2, 3), ()):
        assert Book(TEXT).record(tmp_path / "a.wav", demo, **OPTIONS).made == made
        assert_same_speech(soundfile.read(tmp_path / "a.wav")[0])
