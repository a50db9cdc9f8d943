"""A long text keeps its words and its voice from segment to segment."""

import numpy as np

from e2e.ear import pitch, transcribe, words_of
from e2e.voices import voice_of
from voxcpm2_talker import Engine

SENTENCES = [
    "Good morning! The flight is now boarding at gate seven.",
    "Please wait here: the last train arrives in twelve minutes.",
    "Good evening. The south station is closing at eleven thirty.",
]


def test_the_opening_carries_its_voice_to_later_segments():
    """The demo reads brackets at the start as an instruction, which only the first segment has."""
    text = "(low) " + "\n\n".join(SENTENCES)
    segments = [[]]
    for chunk in Engine("demo", device="cpu").stream(text, segment_chars=70, seed=0):
        segments[-1].append(chunk.audio)
        if chunk.words:  # they come with a segment's last chunk
            segments.append([])
    for sentence, audio in zip(SENTENCES, map(np.concatenate, segments[:-1]), strict=True):
        assert voice_of(pitch(audio)) == "low"
        assert transcribe(audio) == words_of(sentence)
