"""Each client hears its own words in its own voice."""

import re
import shlex

import pytest

from e2e.ear import pitch, transcribe, words_of
from e2e.server import from_wav, wait_for
from e2e.traffic import mixed, staggered
from e2e.voices import VOICES, voice_of
from voxcpm2_talker.inputs.checkpoint import DEMO_WORDS

# Whisper mishears a few words (docs/demo.md). It hears these exactly, so any error is a fault.
SENTENCES = [
    "Hello, the next train leaves platform four at ten fifteen.",
    "Good morning! The flight is now boarding at gate seven.",
    "Please wait here: the last train arrives in twelve minutes.",
    "Sorry, the bus from the north is delayed twenty minutes.",
    "Good evening. The south station is closing at eleven thirty.",
    "Flight six zero three is ready, thank you.",
    "WELCOME... last train leaves in twenty minutes!",
    "Five, five, eight, two, seven, seven, one.",
]
CLIENTS = [
    (voice, {"text": text, "seed": seed} | options)
    for seed, (text, (voice, options)) in enumerate(zip(SENTENCES, VOICES, strict=True))
]


@pytest.fixture(scope="module")
def generations(demo):
    with demo.watch() as steps:
        generations = staggered(demo, [request for _, request in CLIENTS], mean_gap=0.2)
    assert mixed(steps)
    return generations


def assert_is_its_own(generation, voice, request):
    assert voice_of(pitch(generation)) == voice, "the wrong voice"
    assert transcribe(generation) == words_of(request["text"]), "the wrong words"


@pytest.mark.parametrize("client", range(len(CLIENTS)))
def test_each_staggered_client_gets_its_own_words_and_voice(generations, client):
    assert_is_its_own(generations[client], *CLIENTS[client])


@pytest.mark.parametrize(("pair", "cause"), [((0, 2), "wrong words"), ((0, 1), "wrong voice")])
def test_swapped_audio_would_be_noticed(generations, pair, cause):
    for client, other in (pair, pair[::-1]):
        with pytest.raises(AssertionError, match=cause):
            assert_is_its_own(generations[other], *CLIENTS[client])


def test_whisper_hears_hello_world_four_two(demo):
    text = "hello world four two"
    generation = demo.speak(text, seed=0, model="demo", instructions="low voice")
    assert transcribe(generation) == text.split()


def test_it_prints_a_request_that_works_and_points_to_the_words(demo):
    wait_for(lambda: str(DEMO_WORDS) in demo.log, "the greeting")
    _, url, _, header, _, data, *_ = shlex.split(re.search("curl .*", demo.log)[0])
    response = demo.http.post(url, content=data, headers=[header.split(": ")])
    assert voice_of(pitch(from_wav(response.content))) == "high"


def test_it_listens_on_loopback_and_starts_without_a_traceback(demo):
    assert f"http://127.0.0.1:{demo.port}" in demo.log
    assert "Traceback" not in demo.log
