"""Word times in Python and in subtitles, against words whose places are known."""

import re

import numpy as np
import pytest

from voxcpm2_talker import CheckpointError, Engine
from voxcpm2_talker.cli import main
from voxcpm2_talker.synthesis.recognition.whisper import WhisperAligner
from voxcpm2_talker.synthesis.words import estimate

WHISPER = "openai/whisper-base"
WORDS = ["Welcome", "on", "platform", "seven", "today."]


@pytest.fixture(scope="module")
def engine():
    return Engine("demo", device="cpu")


@pytest.mark.parametrize("make", [lambda: estimate, lambda: WhisperAligner(WHISPER, "cpu")])
def test_the_middle_of_each_word_lies_in_its_own_audio(engine, make):
    alone = [engine.speak(word, seed=0, voice="onyx").audio[: -2 * 7680] for word in WORDS]
    edges = np.cumsum([0, *map(len, alone)]) / 48_000
    words = make()(" ".join(WORDS), np.concatenate(alone), 48_000)
    assert [word.text for word in words] == WORDS
    middles = [(word.start + word.end) / 2 for word in words]
    assert list(np.searchsorted(edges, middles)) == [1, 2, 3, 4, 5]


def test_a_speech_and_a_stream_have_the_same_words_around_a_pause(engine):
    text = '(low) Gate 12. <break time="2s"/> Thank you.'
    speech = engine.speak(text, seed=0, normalize=True)
    streamed = [w for chunk in engine.stream(text, seed=0, normalize=True) for w in chunk.words]
    assert [word.text for word in speech.words] == ["Gate", "12.", "Thank", "you."]
    assert list(speech.words) == streamed
    _, (_, _, before), (_, after, _), (_, _, last) = speech.words
    assert 2 <= after - before < 3 and speech.seconds - 0.8 < last <= speech.seconds


def test_subtitles_of_a_few_words_by_whisper(tmp_path):
    flags = ["--model=demo", "--seed=0", f"-o{tmp_path}/a.wav", f"--subtitles={tmp_path}/a.srt"]
    text = 'Good morning, welcome here. <break time="1s"/>Gate one.'
    assert main(["say", text, *flags, "--subtitle-words=2", f"--aligner={WHISPER}"]) == 0
    cues = re.findall(r"(\d)\n(\S+) --> (\S+)\n(.*)", (tmp_path / "a.srt").read_text())
    want = [("1", "Good morning,"), ("2", "welcome here."), ("3", "Gate one.")]
    assert [(cue[0], cue[3]) for cue in cues] == want
    assert (times := [time for cue in cues for time in cue[1:3]]) == sorted(times)


def test_an_aligner_that_is_not_whisper_is_named(tmp_path):
    with pytest.raises(CheckpointError, match="is no Whisper model"):
        Engine("demo", aligner=tmp_path)
