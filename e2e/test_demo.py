"""`serve demo`, as the README runs it, with Whisper listening."""

import re
import shlex

import pytest
import soxr
from transformers import pipeline

from e2e.server import from_wav, running, wait_for
from tests.oracle import HIGH, LOW

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with running(["voxcpm2-talker", "serve", "demo"], tmp_path_factory.mktemp("demo")) as server:
        yield server


@pytest.fixture(scope="module")
def hear():
    whisper = pipeline("automatic-speech-recognition", "openai/whisper-base", device="cpu")

    def words(samples):
        audio = soxr.resample(samples, 48_000, 16_000).astype("float32")
        text = whisper(audio, generate_kwargs={"language": "en"})["text"]
        spelled = re.sub(r"\d", lambda digit: f" {DIGITS[int(digit[0])]} ", text.lower())
        return " ".join(re.findall("[a-z]+", spelled))

    return words


@pytest.mark.parametrize("clip", [None, LOW, HIGH], ids=["plain", "low", "high"])
def test_whisper_hears_the_words(demo, hear, clip):
    text = "hello world four two"
    assert hear(demo.speak(text, seed=0, ref_audio=clip, model="demo")) == text


def test_the_request_that_it_prints_works(demo):
    wait_for(lambda: "curl " in demo.log, "the greeting")
    _, url, _, header, _, data, *_ = shlex.split(re.search("curl .*", demo.log)[0])
    response = demo.http.post(url, content=data, headers=[header.split(": ")])
    assert len(from_wav(response.content)) >= 4 * 7680


def test_it_listens_on_loopback_and_starts_without_a_traceback(demo):
    assert f"http://127.0.0.1:{demo.port}" in demo.log
    assert "Traceback" not in demo.log
