"""`voices add --transcribe` and `voices dataset`, with a real Whisper."""

import json

import numpy as np
import pytest
import soundfile

from e2e.ear import words_of
from e2e.voices import TRANSCRIPT
from tests.sounds import hiss, speech, written
from voxcpm2_talker.cli import main

RATE = 22_050


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """The demo's clip at 20 s and at 42.4 s, and silence otherwise."""
    monkeypatch.chdir(tmp_path)
    samples = np.tile(np.pad(speech(RATE), (20 * RATE, 0)), 2)
    (tmp_path / "talk.flac").write_bytes(written(samples, RATE, "FLAC"))
    return "talk.flac"


def test_whisper_replaces_the_transcript_of_a_recording_that_is_cut(recording, capsys):
    adding = ["add", "a", recording, "--consent=y", "--ref-text=All of it.", "--transcribe"]
    assert main(["voices", *adding, "--store=store"]) == 0
    assert "Whisper's replaces it" in capsys.readouterr().out
    assert main(["voices", "list", "--store=store"]) == 0
    assert words_of(capsys.readouterr().out.split("\t")[1]) == words_of(TRANSCRIPT)


def test_a_training_set_has_each_clip_and_its_words_and_is_never_overwritten(
    recording, tmp_path, capsys
):
    twice = recording, str(tmp_path / recording)
    command = ["voices", "dataset", *twice, "-o", "set", "--language=en", "--device=cpu"]
    assert main(command) == 0
    manifest = (tmp_path / "set/train.jsonl").read_text()
    rows = [json.loads(line) for line in manifest.splitlines()]
    assert [words_of(row["text"]) for row in rows] == [words_of(TRANSCRIPT)] * 2
    for row in rows:
        clip = soundfile.info(row["audio"])
        assert row["audio"].startswith(str(tmp_path / "set"))
        assert (clip.samplerate, clip.duration) == (16_000, pytest.approx(row["duration"], 1e-3))
    assert main(command) == 1 and "exists" in capsys.readouterr().err
    assert (tmp_path / "set/train.jsonl").read_text() == manifest


def test_one_recording_without_speech_is_named_before_anything_is_written(
    recording, tmp_path, capsys
):
    (tmp_path / "hiss.wav").write_bytes(written(hiss(RATE, 3), RATE))
    assert main(["voices", "dataset", recording, "hiss.wav", "-o", "set"]) == 1
    assert "hiss.wav holds no speech" in capsys.readouterr().err
    assert not (tmp_path / "set").exists()
