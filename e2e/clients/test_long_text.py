"""A text that is cut into segments, over HTTP."""

import socket

import numpy as np
import pytest

from e2e.ear import pitch, word_errors
from e2e.replies import audio_of, decoded, events_of
from e2e.server import ROUTE, from_pcm, wait_for
from e2e.voices import voice_of
from tests.oracle import HIGH, LOW, assert_same_audio

SENTENCES = [
    "Hello, the next train leaves platform four at ten fifteen.",
    "Good morning! The flight is now boarding at gate seven.",
    "Sorry, the bus from the north is delayed twenty minutes.",
]
TEXT, BOOK = " ".join(SENTENCES), " ".join(SENTENCES * 2000)
CUT = {"seed": 0, "segment_chars": 60}
READING = CUT | {"text": f"{TEXT} {TEXT}", "voice": "reader", "inference_timesteps": 2}
READING["max_new_tokens"] = 1000  # so that segments run one by one


@pytest.mark.parametrize(
    "voice", [{"instructions": "low voice"}, {"ref_audio": LOW}, {"voice": "onyx"}], ids=list
)
def test_it_is_spoken_whole_in_one_voice_and_streams_as_it_buffers(demo, voice):
    demo.speak("hello", **voice)  # a built-in voice is designed by a generation of its own
    with demo.counting() as gained:
        samples = demo.speak(TEXT, **CUT | voice)
    assert gained["takes_total.stop"] == len(SENTENCES)
    assert [voice_of(pitch(part)) for part in np.array_split(samples, 3)] == ["low"] * 3
    assert word_errors(samples, TEXT) <= 2, "Whisper mishears a word or two; a segment has ten"
    assert_same_audio(demo.stream(TEXT, **CUT | voice), samples)


@pytest.fixture(scope="module")
def undisturbed(demo):
    demo.upload("reader", LOW.read_bytes()).raise_for_status()
    return demo.stream(**READING)


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_it_keeps_its_voice_though_that_is_changed_meanwhile(demo, undisturbed, change):
    demo.upload("reader", LOW.read_bytes()).raise_for_status()
    stream = demo.chunks(**READING)
    first = next(stream)
    if change == "replaced":
        demo.upload("reader", HIGH.read_bytes()).raise_for_status()
        assert voice_of(pitch(demo.speak(SENTENCES[0], seed=0, voice="reader"))) == "high"
    else:
        demo.http.delete("/v1/audio/voices/reader").raise_for_status()
        assert demo.post("hello", voice="reader").status_code == 400
    got = from_pcm(first + b"".join(stream))
    demo.http.delete("/v1/audio/voices/reader")
    assert_same_audio(got, undisturbed)


def test_events_carry_one_file_and_the_usage_of_all_segments(demo):
    events = events_of(demo.post(TEXT, model="tts-1", stream_format="sse", **CUT).text)
    samples, rate, _ = decoded(audio_of(events))
    assert [event["type"] for event in events].count("speech.audio.done") == 1
    seconds = events[-1]["usage"]["output_tokens"] * 0.16
    assert len(samples) / rate == pytest.approx(seconds, rel=0.1) and seconds > 8


def test_normalize_speaks_digits_as_their_words(demo):
    want = demo.speak("Gate seven at ten fifteen.", seed=0)
    assert_same_audio(demo.speak("Gate 7 at 10:15.", seed=0, normalize=True), want)
    assert_same_audio(demo.stream("Gate 7 at 10:15.", seed=0, normalize=True), want)


def test_max_new_tokens_limits_the_whole_text(demo):
    response = demo.post(TEXT, max_new_tokens=30, **CUT)
    assert response.headers["x-finish-reason"] == "length"
    assert response.headers["x-vllm-omni-output-tokens"] == "30"


def assert_nothing_more_is_spoken(demo):
    with demo.counting() as gained:
        demo.speak("hello", seed=0)
    assert gained["takes_total.stop"] + gained["takes_total.length"] == 1


def test_a_book_streams_at_once_a_few_segments_ahead_and_stops_when_its_listener_leaves(demo):
    start = len(demo.log)
    with demo.watch() as steps:
        stream = demo.chunks(BOOK, ref_audio=LOW, **CUT)
        assert next(stream)
        wait_for(lambda: "decode=4" in demo.log[start:], "segments to share a batch")
        stream.close()
    assert max(step["live"] for step in steps) <= 5, "four, and one that is being released"
    assert_nothing_more_is_spoken(demo)


@pytest.mark.parametrize("route", [ROUTE, f"{ROUTE}/batch"])
def test_a_buffered_book_stops_when_its_client_leaves(demo, route):
    item = {"input": BOOK, "voice": "alloy"}
    request = demo.http.build_request(
        "POST", route, json=item if route == ROUTE else {"items": [item] * 3}
    )
    head = f"POST {route} HTTP/1.1\r\n" + "".join(
        f"{k}: {v}\r\n" for k, v in request.headers.items()
    )
    start = len(demo.log)
    with demo.watch() as steps, socket.create_connection(("127.0.0.1", demo.port)) as connection:
        connection.sendall(f"{head}\r\n".encode() + request.content)
        wait_for(lambda: "decode=4" in demo.log[start:], "segments to share a batch")
    assert max(step["decode"] for step in steps) == 4
    assert_nothing_more_is_spoken(demo)
    assert "Traceback" not in demo.log[start:]
