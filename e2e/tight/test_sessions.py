"""Whatever a WebSocket session does, a bystander's audio is its own."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from websockets.sync.client import connect

from e2e.server import KEY, ROUTE, data_url, from_pcm
from e2e.traffic import LONG, SHORTS
from tests.oracle import assert_same_audio
from tests.sounds import speech, written


class Session:
    def __init__(self, socket):
        self.socket = socket

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind} | fields))

    def say(self, *texts):
        for text in texts:
            self.send("input.text", text=text)
        self.send("input.done")

    def receive(self):
        """One utterance's sentences, each with all that was said of it."""
        sentences = []
        while True:
            if isinstance(message := self.socket.recv(120), bytes):
                sentences[-1]["pcm"] += message
            elif (event := json.loads(message))["type"] == "session.done":
                return sentences
            elif event["type"] == "audio.start":
                sentences.append(event | {"pcm": b""})
            else:
                sentences[-1] |= event


@pytest.fixture
def session(tight):
    @contextmanager
    def open_session(**config):
        url, key = f"ws://127.0.0.1:{tight.port}{ROUTE}/stream", {"Authorization": f"Bearer {KEY}"}
        with connect(url, proxy=None, additional_headers=key, max_size=None) as socket:
            opened = Session(socket)
            defaults = {"seed": 0, "response_format": "pcm", "stream_audio": True}
            opened.send("session.config", **defaults | config)
            yield opened

    return open_session


@pytest.fixture(autouse=True)
def bystander(tight, solo):
    def keep_speaking():
        speeches = [tight.speak(**SHORTS[0])]
        while not is_over.wait(0.2):
            speeches.append(tight.speak(**SHORTS[0]))
        return speeches

    is_over, start = Event(), len(tight.log)
    with tight.counting(), ThreadPoolExecutor(1) as pool:
        speeches = pool.submit(keep_speaking)
        yield
        is_over.set()
    want = solo(SHORTS[0])
    for spoken in speeches.result():
        assert_same_audio(spoken, want)
    assert "Traceback" not in tight.log[start:]


def assert_spoken(sentence, solo, text, **options):
    assert sentence["sentence_text"] == text
    assert_same_audio(from_pcm(sentence["pcm"]), solo({"text": text, "seed": 0} | options))


def test_a_session_says_many_times_what_the_context_holds(session, solo):
    with session(max_new_tokens=2) as opened:
        for number in range(30):
            opened.say(text := f"Utterance number {number % 3}.")
            (sentence,) = opened.receive()
            assert_spoken(sentence, solo, text, max_new_tokens=2)


def test_updates_sent_back_to_back_are_spoken_once_and_in_order(session, solo):
    with session(split_granularity="sentence", max_new_tokens=3) as opened:
        opened.say("The same", " start. The same", " start again. The", " end.")
        opened.say("The same start.")
        received = opened.receive() + opened.receive()
    texts = ["The same start.", "The same start again.", "The end.", "The same start."]
    for sentence, text in zip(received, texts, strict=True):
        assert_spoken(sentence, solo, text, max_new_tokens=3)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["word " * 10] * 3, "the prompt takes"),
        (["word " * 200] * 100, "it has 99999 characters"),
    ],
    ids=["past the context", "without end"],
)
def test_input_that_outgrows_the_context_ends_as_length(session, solo, texts, cause):
    with session(extra_params={"segment_chars": 0}) as opened:
        opened.say(*texts)
        opened.say("Hi")
        (long,), (after,) = opened.receive(), opened.receive()
    assert long["finish_reason"] == "length" and cause in long["message"]
    assert_spoken(after, solo, "Hi")


@pytest.mark.parametrize("stream_audio", [True, False])
def test_speech_that_outgrows_the_context_ends_as_length(session, solo, stream_audio):
    clip = written(speech(16_000, 118 * 0.16), 16_000)  # with markers and text, 124 of 128
    with session(ref_audio=data_url(clip), stream_audio=stream_audio) as opened:
        opened.say("Hi")
        opened.send("session.config", seed=0, response_format="pcm")
        opened.say("Hi")
        (long,), (after,) = opened.receive(), opened.receive()
    assert (long["finish_reason"], long["error"]) == ("length", False)
    assert len(from_pcm(long["pcm"])) == 4 * 7680
    assert_spoken(after, solo, "Hi")


def test_a_refused_sentence_ends_as_an_error_and_a_whole_one_as_stop(session):
    with session(seed=LONG["seed"]) as opened:
        opened.say('<break time="soon"/>')
        opened.say(LONG["text"])
        assert [opened.receive()[0]["finish_reason"] for _ in range(2)] == ["error", "stop"]


def test_the_text_after_a_cancel_is_spoken_as_if_alone(session, solo):
    with session(seed=LONG["seed"]) as opened:
        for _ in range(5):
            opened.say(LONG["text"])
            assert json.loads(opened.socket.recv(60))["type"] == "audio.start"
            opened.send("input.cancel")
            while "session.done" not in str(opened.socket.recv(60)):
                pass
        opened.send("session.config", seed=0, response_format="pcm")
        opened.say("Hi")
        assert_spoken(opened.receive()[0], solo, "Hi")


@pytest.mark.parametrize("stream_audio", [True, False])
def test_a_session_closes_in_mid_sentence(session, stream_audio):
    """The bystander's fixture checks that its states and blocks return to zero."""
    with session() as opened:
        opened.send("input.text", text="Half a sent")
    with session(seed=LONG["seed"], stream_audio=stream_audio) as opened:
        opened.say(LONG["text"])
        assert json.loads(opened.socket.recv(60))["type"] == "audio.start"
        if stream_audio:
            assert isinstance(opened.socket.recv(60), bytes)
