"""An output replaces an older file in one rename, and never replaces an input."""

import os
import resource
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from tests.oracle import LOW
from tests.sounds import speech
from voxcpm2_talker import Book, Engine, Speech, TalkerError
from voxcpm2_talker.audio import rf64
from voxcpm2_talker.audio.limits import OUTPUT_RATES
from voxcpm2_talker.cli import main

SPEECH = Speech(audio=speech(48_000, 2), sample_rate=48_000, seed=0, finish_reason="stop")
QUICK = {"inference_timesteps": 2, "seed": 1}
CUE = "00:00:01,000 --> 00:00:02,000\nOne."
OLD = b"an earlier file"


@pytest.fixture(scope="module")
def demo():
    return Engine("demo", device="cpu", max_batch_size=2)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def disk_full_at(size):
    """No file can grow past `size`. Python ignores the signal, so a write fails with an error."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("share", [0.5, 0.999])
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg"])
def test_a_full_disk_leaves_the_file_that_save_would_replace(name, share):
    SPEECH.save(path := Path(name))
    size = path.stat().st_size
    path.write_bytes(OLD)
    with pytest.raises(TalkerError, match="cannot write"), disk_full_at(int(share * size)):
        SPEECH.save(path)
    assert (path.read_bytes(), list(Path().iterdir())) == (OLD, [path])


@pytest.mark.parametrize("share", [0.5, 0.999])
@pytest.mark.parametrize(("output", "file"), [("a.m4b", "a.m4b"), ("a", "a/01 One.mp3")])
def test_a_full_disk_leaves_a_book(demo, output, file, share):
    book = Book("# One\n\nGate one.", markdown=True)
    book.record(output, demo, **QUICK)
    whole = Path(file).read_bytes()
    with pytest.raises(TalkerError, match="cannot write"), disk_full_at(int(share * len(whole))):
        book.record(output, demo, **QUICK)
    assert Path(file).read_bytes() == whole


@pytest.mark.parametrize("name", ["a.wav", "a.srt"])
def test_an_older_file_is_never_written_to(demo, name):
    """So no interruption can leave half of it."""
    path = Path(name)
    path.write_bytes(OLD)
    path.chmod(0o600)
    with path.open("rb") as older:
        Book("One.").record("a.wav", demo, subtitles="a.srt", **QUICK)
        assert older.read() == OLD != path.read_bytes()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_link_and_a_pipe_stay_what_they_are():
    Path("elsewhere").mkdir()
    Path("elsewhere/real").write_bytes(OLD)
    Path("link.wav").symlink_to("elsewhere/real")
    SPEECH.save("link.wav")
    assert Path("link.wav").is_symlink() and soundfile.info("elsewhere/real").duration == 2

    os.mkfifo(pipe := Path("pipe.wav"))
    with ThreadPoolExecutor(1) as thread:
        piped = thread.submit(pipe.read_bytes)
        SPEECH.save(pipe)
    assert pipe.is_fifo() and piped.result() == Path("link.wav").read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        ["One.", "--ref-audio=me.wav", "-o=me.wav"],
        ["One.", "--ref-audio=me.wav", "-o=out/../me.wav"],
        ["One.", "--ref-audio=me.wav", "-o=soft.wav"],
        ["One.", "--ref-audio=soft.wav", "-o=me.wav"],
        ["One.", "--ref-audio=me.wav", "-o=hard.wav"],
        ["One.", "--ref-audio=out/01.wav", "-o=out", "--chapter-format=wav"],
        ["One.", "--voice=mapped", "-o=mapped.wav"],
        ["One.", "--cover=me.wav", "-o=me.wav"],
        ["One.", "--lexicon=words.srt", "--subtitles=words.srt", "-o=a.wav"],
        ["--file=film.srt", "--subtitles=film.srt", "-o=a.wav"],
        ["--file=film.srt", "-o=film.m4b"],
    ],
)
def test_say_refuses_an_output_that_is_an_input(arguments, capsys, monkeypatch):
    Path("out").mkdir()
    for name in ("me.wav", "mapped.wav", "out/01.wav"):
        shutil.copy(LOW, name)
    Path("soft.wav").symlink_to("me.wav")
    Path("hard.wav").hardlink_to("me.wav")
    Path("words.srt").write_text("goat = gate")
    Path("film.srt").write_text(CUE)
    Path("film.m4b").symlink_to("film.srt")
    monkeypatch.setenv("VOXCPM2_TALKER_VOICES", '{"mapped": "mapped.wav"}')
    assert main(["say", *arguments, "--model=demo", "--device=cpu"]) == 1
    assert "would overwrite the input" in capsys.readouterr().err


def test_python_refuses_an_output_that_is_an_input(demo):
    shutil.copy(LOW, "me.wav")
    Path("book.srt").write_text(CUE)
    mapped = Engine("demo", device="cpu", max_batch_size=1, voices={"me": "me.wav"})
    for write in (
        lambda: demo.speak("One.", ref_audio="me.wav", **QUICK).save("me.wav"),
        lambda: mapped.speak("One.", voice="me", **QUICK).save("me.wav"),
        lambda: Book("One.").record("me.wav", demo, ref_audio="me.wav"),
        lambda: Book("One.").record("me.wav", mapped, voice="me"),
        lambda: Book.read("book.srt").record("a.wav", demo, subtitles="book.srt"),
    ):
        with pytest.raises(TalkerError, match="would overwrite the input"):
            write()
    assert Path("me.wav").read_bytes() == LOW.read_bytes()


def test_subtitles_cannot_be_the_audio(demo):
    Path("a.srt").symlink_to("a.wav")
    with pytest.raises(TalkerError, match="are the same file"):
        Book("One.").record("a.wav", demo, subtitles="a.srt")


def test_a_replaced_part_that_is_the_reference_clip_is_not_deleted(demo):
    (part,) = Book("One.").record("a.wav", demo, **QUICK).parts.glob("*.wav")
    Book("One.").record("a.wav", demo, ref_audio=part, **QUICK)
    assert part.exists()


@pytest.mark.parametrize(("output", "file"), [("a.wav", "a.wav"), ("a", "a/01.wav")])
def test_a_wav_becomes_rf64_only_past_its_limit(demo, monkeypatch, output, file):
    def record():
        Book("One.").record(output, demo, chapter_format="wav", **QUICK)
        return soundfile.info(file).format, soundfile.read(file, dtype="int16")[0].tobytes()

    _, samples = record()
    size = Path(file).stat().st_size
    monkeypatch.setattr(rf64, "BLOCK_BYTES", 1000)
    for limit, kind in [(size, "WAV"), (size - 1, "RF64")]:
        monkeypatch.setattr(rf64, "MAX_WAV_BYTES", limit)
        assert record() == (kind, samples)
    with av.open(file) as wide:
        assert b"".join(frame.to_ndarray().tobytes() for frame in wide.decode(audio=0)) == samples


def test_a_wav_of_almost_four_gibibytes_stays_plain():
    SPEECH.save("a.wav")
    with Path("a.wav").open("r+b") as file:
        file.truncate(2**32 - 2)  # as a hole, which takes no room
        rf64.widen_if_too_large(file)
    assert soundfile.info("a.wav").format == "WAV"
    Path("a.wav").unlink()


@pytest.mark.parametrize("name", ["a.m4b", "a.mp3", "a.ogg", "a.flac"])
def test_every_format_takes_every_rate(demo, name):
    for rate in np.array(OUTPUT_RATES):
        made = Book("One.").record(name, demo, sample_rate=rate, loudness=-12, **QUICK)
        with av.open(name) as file:
            seconds = sum(frame.samples for frame in file.decode(audio=0)) / rate
            assert file.streams.audio[0].rate == rate
        assert seconds == pytest.approx(made.seconds, abs=0.15)
