"""Whisper understands the demo as well with each preset as with `exact`."""

from functools import cache

import pytest

from e2e.accuracy import announcement, sentences
from e2e.ear import word_errors
from e2e.voices import VOICES
from voxcpm2_talker import Engine, Request

TEXTS = sentences(announcement, 16)


@cache
def understood(preset):
    requests = [
        Request(text, seed=seed, **VOICES[seed % len(VOICES)][1]) for seed, text in enumerate(TEXTS)
    ]
    speeches = Engine("demo", device="cpu", preset=preset).speak_many(requests)
    return [word_errors(speech.audio, text) for speech, text in zip(speeches, TEXTS, strict=True)]


@pytest.mark.parametrize("preset", ["fast", "realtime"])
def test_at_most_one_more_sentence_in_sixteen_is_misheard(preset):
    print(understood("exact"), understood(preset))
    assert understood(preset).count(0) >= understood("exact").count(0) - 1 >= 11
