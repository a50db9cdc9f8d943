"""A book from its EPUB to its chapters, as a user makes it: interrupted, resumed and edited."""

import json
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
import soundfile

from e2e.ear import pitch, transcribe, words_of
from e2e.server import BIN, ON_THE_CPU, wait_for
from e2e.voices import voice_of
from tests.books.epubs import files_of, write_epub
from tests.oracle import LOW, assert_same_audio, far_from_rounding, loop_of
from voxcpm2_talker import Book, Engine, RequestError
from voxcpm2_talker.cli import main

CHAPTERS = {
    "Good morning": ["The flight is now boarding.", "Welcome, the next train leaves today."],
    "Good evening": ["The south station is closing.", "The last train arrives in twelve minutes."],
    "Hello world": ["Sorry, the flight is delayed.", "The train leaves from platform seven."],
}
FLAGS = ["--model=demo", "--device=cpu", "--seed=0", f"--ref-audio={LOW}"]


def write(path, chapters):
    pages = {
        f"{number}.xhtml": f"<h1>{title}</h1>" + "".join(f"<p>{text}</p>" for text in texts)
        for number, (title, texts) in enumerate(chapters.items())
    }
    write_epub(path, files_of(pages, dict(zip(pages, chapters, strict=True))))


def probe(path):
    if not shutil.which("ffprobe") and not os.environ.get("CI"):
        pytest.skip("ffprobe is not installed")
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_chapters", "-show_format"]
    return json.loads(subprocess.check_output([*command, "-show_streams", path]))


def decoded(path):
    command = ["ffmpeg", "-v", "error", "-i", path, "-map", "0:a", "-f", "f32le", "-"]
    return np.frombuffer(subprocess.check_output(command), np.float32)


def interrupt(command, how, *folders):
    """Once each of the folders has a wav."""
    with subprocess.Popen([BIN / "voxcpm2-talker", *command], env=os.environ | ON_THE_CPU) as run:
        wait_for(lambda: all(any(f.glob("*.wav")) for f in folders), "a first segment", 300)
        run.send_signal(how)
    assert run.returncode == (130 if how == signal.SIGINT else -how)


def test_three_chapters_are_heard_whole(tmp_path, capsys):
    epub, out, parts = (tmp_path / f"book.{ending}" for ending in ("epub", "m4b", "parts"))
    write(epub, CHAPTERS)
    interrupt(command := ["say", f"--file={epub}", f"-o={out}", *FLAGS], signal.SIGINT, parts)
    kept = len(list(parts.glob("*.wav")))
    assert 0 < kept < 9 and not out.exists()
    assert main(command) == 0
    assert f"{9 - kept} segments were made" in capsys.readouterr().err

    edited = CHAPTERS | {"Hello world": ["The train is ready.", CHAPTERS["Hello world"][1]]}
    write(epub, edited)
    assert main(command) == 0
    assert "1 segments were made, and 8 were kept" in capsys.readouterr().err

    found, audio = probe(out), decoded(out)
    assert found["format"]["tags"]["title"] == "The Last Train"
    assert sum(stream["disposition"]["attached_pic"] for stream in found["streams"]) == 1
    assert [chapter["tags"]["title"] for chapter in found["chapters"]] == list(edited)
    for chapter, (title, texts) in zip(found["chapters"], edited.items(), strict=True):
        start, end = (round(48_000 * float(chapter[f"{at}_time"])) for at in ("start", "end"))
        assert transcribe(audio[start:end]) == words_of(" ".join([title, *texts]))


def test_each_dubbed_cue_is_heard_at_its_time(tmp_path):
    cues = {1: "The flight is now boarding.", 7: "The south station is closing."}
    film, out = tmp_path / "film.srt", tmp_path / "film.wav"
    film.write_text(
        "".join(f"00:00:{t:02},000 --> 00:00:{t + 4:02},000\n{cues[t]}\n\n" for t in cues)
    )
    assert main(["say", f"--file={film}", f"-o={out}", *FLAGS]) == 0
    audio, rate = soundfile.read(out, dtype="float32")
    assert not audio[:rate].any() and not audio[5 * rate : 7 * rate].any()
    for start, text in cues.items():
        assert transcribe(audio[start * rate : (start + 4) * rate]) == words_of(text)


def test_a_killed_run_is_resumed_and_leaves_no_draft(tmp_path):
    text, engine = "# One\n\n" + "Gate two.\n\n" * 24, Engine("demo", device="cpu")
    command = ["say", text, "--markdown", f"-o={tmp_path / 'book'}", "--chapter-format=wav"]
    command += [*FLAGS, "--inference-timesteps=2", "--seed=1"]
    interrupt(command, signal.SIGKILL, tmp_path / "book.parts", tmp_path / "book")
    assert list((tmp_path / "book").glob("*.partial-*"))
    assert main(command) == 0
    options = {"chapter_format": "wav", "ref_audio": LOW, "inference_timesteps": 2, "seed": 1}
    with far_from_rounding(loop_of(engine).talker.model):  # timing picks each run's batches
        Book(text, markdown=True).record(tmp_path / "whole", engine, **options)
    (resumed,), (whole,) = ((tmp_path / name).iterdir() for name in ("book", "whole"))
    assert_same_audio(soundfile.read(resumed)[0], soundfile.read(whole)[0])


def test_check_finds_the_segment_with_words_that_the_demo_cannot_say(tmp_path, capsys):
    text = "Good morning, welcome.\n\nThe purple elephant leaves today."
    assert main(["say", text, "--markdown", "--check", f"-o={tmp_path}/a.wav", *FLAGS]) == 0
    assert re.findall(r"Segment (\d) stays bad", capsys.readouterr().err) == ["2"]
    assert len(list((tmp_path / "a.parts").glob("*.wav"))) == 1 + 3


def test_a_server_makes_the_same_book(demo, tmp_path):
    text = 'Good morning.\n\nGate one.\n\n<voice name="porter">Hello, welcome.</voice>'
    book, options = Book(text, markdown=True), {"seed": 3, "inference_timesteps": 4}
    flags = ["--markdown", "--seed=3", "--inference-timesteps=4", f"--url={demo.url}/v1"]
    assert main(["say", text, f"-o={tmp_path}/far.wav", *flags]) == 0
    assert book.record(tmp_path / "far.wav", demo.url, **options).made == ()
    voices = {"porter": demo.log_path.with_name("porter.wav")}
    book.record(tmp_path / "near.wav", Engine("demo", device="cpu", voices=voices), **options)
    far, near = (soundfile.read(tmp_path / f"{name}.wav")[0] for name in ("far", "near"))
    assert len(far) == len(near)
    assert_same_audio(far[:48_000], near[:48_000])
    assert [voice_of(pitch(part)) for part in (far[:48_000], far[-48_000:])] == ["high", "low"]


def test_what_a_server_refuses_is_named(demo, tmp_path):
    with pytest.raises(RequestError, match="nobody"):
        Book("One.").record(tmp_path / "a.wav", demo.url, voice="nobody")
    with pytest.raises(RequestError, match=r"answered 400: .*lora"):
        Book("One.").record(tmp_path / "a.wav", demo.url, voice="porter", lora="none")
