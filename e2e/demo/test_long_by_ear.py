"""A long text keeps its words and its voice from piece to piece."""

import numpy as np

from e2e.ear import pitch, transcribe, words_of
from e2e.voices import voice_of
from voxcpm2_talker import Request
from voxcpm2_talker.api.engine import Engine, narrate

SENTENCES = [
    "Good morning! The flight is now boarding at gate seven.",
    "Please wait here: the last train arrives in twelve minutes.",
    "Good evening. The south station is closing at eleven thirty.",
]


def test_the_opening_carries_its_voice_to_later_pieces():
    """The demo reads brackets at the start as an instruction, which only the first piece has."""
    request = Request("(low) " + "\n\n".join(SENTENCES), segment_chars=70, seed=0)
    _, chunks = narrate(Engine("demo", device="cpu"), request, lambda: None)
    pieces = {}
    for chunk in chunks:
        pieces.setdefault(chunk.text, []).append(chunk.samples)
    for sentence, audio in zip(SENTENCES, map(np.concatenate, pieces.values()), strict=True):
        assert voice_of(pitch(audio)) == "low"
        assert transcribe(audio) == words_of(sentence)
