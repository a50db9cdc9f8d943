"""`say --watermark` and Python mark once, and `detect` tells by its exit status."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile

from tests.books.conftest import running
from tests.marks import decibels, marked, spoken
from tests.server.host import CuedClient, app_on
from tests.sounds import piped
from voxcpm2_talker import Book, Engine
from voxcpm2_talker.cli import main

TEXT = "Good morning, the next train leaves platform four."
QUICK = {"inference_timesteps": 2, "seed": 1}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain():
    return Engine("demo", device="cpu", max_batch_size=2)


@pytest.fixture(scope="module")
def marking():
    return Engine("demo", device="cpu", max_batch_size=2, watermark=True)


def read(name):
    return soundfile.read(name, dtype="float32")[0]


def assert_marked_once(result, original):
    assert decibels(result - marked(original, 48_000), original) < -30


def test_say_marks_a_file_that_detect_then_finds(capsys):
    flags = ["--model=demo", "--device=cpu", "--inference-timesteps=2", "--seed=1"]
    assert main(["say", TEXT, "-o", "a.mp3", "--watermark", *flags]) == 0
    assert main(["detect", "a.mp3"]) == 0
    assert "The watermark was found at 0." in capsys.readouterr().out


def test_the_mark_changes_no_length_and_no_time(plain, marking):
    options = QUICK | {"speed": 1.3, "sample_rate": 22_050}
    before = plain.speak(TEXT, **options)
    chunks = list(marking.stream(TEXT, **options))
    after = np.concatenate([chunk.audio for chunk in chunks])
    assert -20 < decibels(after - before.audio, before.audio) < -13
    assert tuple(word for chunk in chunks for word in chunk.words) == before.words
    before.save("plain.wav")
    assert main(["detect", "plain.wav"]) == 1


def test_a_books_parts_serve_with_and_without_the_mark(plain, marking):
    book = Book(TEXT)
    assert book.record("a.wav", marking, watermark=True, **QUICK).made
    once = read("a.wav")
    assert not book.record("a.wav", plain, **QUICK).made
    assert main(["detect", "a.wav"]) == 1
    assert_marked_once(once, read("a.wav"))
    for engine, watermark in (plain, True), (marking, False):
        assert not book.record("a.wav", engine, watermark=watermark, **QUICK).made
        assert np.array_equal(read("a.wav"), once)


def test_a_dubbed_track_is_marked(marking, tmp_path):
    (tmp_path / "a.srt").write_text(f"1\n00:00:01,000 --> 00:00:03,000\n{TEXT}\n")
    Book.read("a.srt").record("a.m4b", marking, **QUICK)
    assert main(["detect", "a.m4b"]) == 0


@pytest.mark.parametrize("server_marks", [False, True])
def test_a_book_from_a_server_is_marked_once(server_marks):
    chunk = spoken(48_000)[:48_000]
    with running(app_on(CuedClient(patch=chunk), watermark=server_marks)) as url:
        assert main(["say", "Hello.", "-o", "a.wav", "--url", url, "--watermark"]) == 0
    assert_marked_once(read("a.wav")[:96_000], np.tile(chunk, 2))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "cannot be decoded"), (b"some text" * 99, "cannot be decoded")],
)
def test_a_file_that_cannot_be_read_is_not_called_unmarked(tmp_path, capsys, content, cause):
    if content is not None:
        (tmp_path / "a.wav").write_bytes(content)
    assert main(["detect", "a.wav"]) == 2
    errors = capsys.readouterr().err
    assert cause in errors and "a.wav" in errors and "ref_audio" not in errors


def test_detect_reads_a_pipe():
    soundfile.write("a.flac", marked(spoken(8000), 8000), 8000)
    with piped("a.flac") as path:
        assert main(["detect", str(path)]) == 0


def test_detect_reads_stereo_and_needs_none_of_the_librarys_imports():
    soundfile.write("a.flac", np.stack([marked(spoken(44_100), 44_100)] * 2, 1), 44_100)
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['pkg_resources', 'librosa', 'torchaudio']));"
        "from voxcpm2_talker.cli import main; sys.exit(main(['detect', 'a.flac']))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
