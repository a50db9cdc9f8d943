"""The built-in checkpoint, short of listening to it."""

from pathlib import Path

import numpy as np
import pytest

from voxcpm2_talker import Engine
from voxcpm2_talker.cli import main
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, DEMO_WORDS
from voxcpm2_talker.inputs.tokenizer import Tokenizer

WORDS = DEMO_WORDS.read_text().split()


@pytest.fixture(scope="module")
def demo():
    return Engine("demo", device="cpu")


def test_it_is_small():
    assert sum(path.stat().st_size for path in DEMO_FOLDER.iterdir()) <= 12_000_000


def test_the_docs_list_its_words():
    page = (Path(__file__).parents[2] / "docs/demo.md").read_text()
    assert len(set(WORDS)) >= 48
    assert page.split("```text")[1].split("```")[0].split() == WORDS


@pytest.mark.parametrize("spell", [str.lower, str.title, str.upper])
def test_each_word_is_one_token(spell):
    assert len(Tokenizer(DEMO_FOLDER).encode(spell(" ".join(WORDS)))) == 1 + len(WORDS)


def test_capitals_change_nothing(demo):
    lower, upper = demo.speak_many(["next train", "NEXT Train"], seed=0)
    np.testing.assert_allclose(lower.audio, upper.audio, atol=1e-3)


def test_punctuation_and_unknown_words_are_passed_over(demo):
    texts = ["gate ten fifteen", '"Gate" - ten-fifteen...?!', "Gate (xyz) ten, fifteen."]
    texts += ["Gate (ten) fifteen", "Gate ten (fifteen)"]
    speeches = demo.speak_many(texts, seed=0)
    assert {(speech.seconds, speech.finish_reason) for speech in speeches} == {
        (speeches[0].seconds, "stop")
    }


@pytest.mark.parametrize("count", [6, 16])
def test_its_words_in_an_instruction_are_passed_over(demo, count):
    plain, wordy = (
        demo.speak("gate ten fifteen", instructions=" ".join(["low", *words]), seed=0)
        for words in ([], WORDS[-count:])
    )
    assert (wordy.seconds, wordy.finish_reason) == (plain.seconds, "stop")


def test_say_points_to_the_words(tmp_path, capsys):
    assert main(["say", "Hello", "-o", str(tmp_path / "out.wav"), "--model", "demo"]) == 0
    assert str(DEMO_WORDS) in capsys.readouterr().err
