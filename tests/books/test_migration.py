"""A parts folder from before the manifest is reused whole, with its seed and what was redone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.oracle import LOW
from voxcpm2_talker.cli import main

STORED = Path(__file__).with_name("parts_format_1")
VOICE_STORE = Path(__file__).parents[1] / "voices" / "store_format_1"
LOCAL = ["--model=demo", "--device=cpu", f"--ref-audio={LOW}"]
COMMANDS = {
    "plain": ["--file=book.txt", "-o=plain.wav", *LOCAL],
    "chapters": ["--file=book.txt", "-o=chapters", "--chapter-format=wav", *LOCAL],
    "markdown": ["--file=book.md", "-o=markdown.wav", *LOCAL],
    "remote": ["--file=book.txt", "-o=remote.wav", "--voice=anna"],
}


@pytest.fixture
def say(tmp_path, monkeypatch, capsys):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def say(*flags, status=0):
        assert main(["say", "--segment-chars=10", "--inference-timesteps=2", *flags]) == status
        return capsys.readouterr().err

    return say


def assert_output_is_the_old_one(name):
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else [f"{name}.wav"]
    samples = np.concatenate([soundfile.read(file)[0] for file in files])
    np.testing.assert_allclose(samples, soundfile.read(f"{name}.flac")[0], atol=1e-4)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_command_makes_nothing_and_gives_the_same_audio(say, serve, name):
    shutil.copytree(VOICE_STORE, "store")
    flags = COMMANDS[name] + ([f"--url={serve()}"] if name == "remote" else [])
    for _ in range(2):
        assert "\n0 segments were made" in "\n" + say(*flags)
        assert_output_is_the_old_one(name)
    assert "1 segments were made" in say(*flags, "--redo=1")


def test_a_sample_with_another_seed_costs_the_old_book_nothing(say):
    Path("sample.txt").write_text("Chapter 1\n\nGate one.")
    say("--file=sample.txt", "-o=plain.mp3", "--seed=5", *LOCAL)
    assert "0 segments were made" in say(*COMMANDS["plain"])
    assert_output_is_the_old_one("plain")


def test_the_old_parts_do_not_pass_for_another_solvers(say):
    assert "\n0 segments were made" not in "\n" + say(*COMMANDS["plain"], "--solver=ab2")
    assert "\n0 segments were made" in "\n" + say(*COMMANDS["plain"])
    assert_output_is_the_old_one("plain")


def test_the_old_parts_of_a_plain_file_serve_an_m4b(say):
    assert "0 segments were made" in say(
        "--file=book.txt", "-o=plain.m4b", "--loudness=off", *LOCAL
    )


def test_an_old_books_chapters_are_replaced_only_by_itself(say):
    chapter = Path("chapters/01 Chapter 1.wav")
    chapter.parent.mkdir()
    chapter.write_bytes(b"the old chapter")
    Path("other.txt").write_text("Chapter 1\n\nBus two.")
    assert "another text" in say(*COMMANDS["chapters"], "--file=other.txt", status=1)
    assert chapter.read_bytes() == b"the old chapter"
    assert "0 segments were made" in say(*COMMANDS["chapters"])
    assert_output_is_the_old_one("chapters")


def test_another_speed_and_rate_still_find_the_old_parts(say):
    report = say(*COMMANDS["markdown"], "--speed=0.25", "--sample-rate=8000")
    assert "\n0 segments were made" in "\n" + report
