"""A run of some chapters, and what `say` does on each of its paths with speed, rate and notes."""

import json
import re
from pathlib import Path

import av
import pytest

from tests.books.tones import ToneServer
from tests.loopback import serving
from voxcpm2_talker import Book, RequestError, TalkerError
from voxcpm2_talker.cli import main

# The opening alone fills the voice anchor. Each chapter repeats a sentence of the others.
TEXT = "# A b c d e f\n\nSame.\n\n# Two\n\nSame.\n\n# Three\n\nSame.\n\nOther.\n\n# Four\n\nSame."
BOOK = Book(TEXT, markdown=True)
WAVS = {"chapter_format": "wav", "seed": 1}


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(type("Handler", (ToneServer,), {"asked": []})) as url:
        yield url


def files(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in Path(folder).glob(pattern)}


@pytest.mark.parametrize(
    ("options", "made"),
    [({"voice": "nova"}, (5, 6, 7)), ({"speed": 1.3, "sample_rate": 16_000}, (1, 5, 6, 7))],
)
def test_some_chapters_are_those_of_the_whole_book(url, options, made):
    BOOK.record("whole", url, **WAVS | options)
    whole = files("whole")
    some = BOOK.record("book", url, chapters="3", **WAVS | options)
    assert (some.made, some.segments) == (made, len(made))
    assert files("book") == {"03 Three.wav": whole["03 Three.wav"]}
    rest = BOOK.record("book", url, **WAVS | options)
    assert sorted(some.made + rest.made) == list(range(1, 10))
    assert files("book") == whole
    assert files("book.parts", "*.wav").keys() == files("whole.parts", "*.wav").keys()


def test_some_chapters_delete_nothing_and_a_whole_run_then_tidies_up(url):
    BOOK.record("book", url, **WAVS)
    before = files("book").keys() | files("book.parts").keys()
    edited = Book(TEXT.replace("Two", "Deux"), markdown=True)
    assert edited.record("book", url, chapters=[2], **WAVS).made == (3,)
    assert before < files("book").keys() | files("book.parts").keys()
    assert edited.record("book", url, **WAVS).made == ()
    assert (len(files("book")), len(files("book.parts", "*.wav"))) == (4, 9)


def test_some_chapters_replace_an_excerpt_but_never_a_whole_book(url):
    BOOK.record("book.wav", url, chapters="2")
    BOOK.record("book.wav", url, chapters="3")
    BOOK.record("book.wav", url)
    whole = files(".", "book.wav")
    with pytest.raises(TalkerError, match="it may hold a whole book"):
        BOOK.record("book.wav", url, chapters="2")
    assert files(".", "book.wav") == whole
    assert BOOK.record("two.wav", url, chapters="2", parts="book.parts").made == ()


def test_one_file_has_only_their_marks_and_subtitles(url):
    counts = []
    made = BOOK.record(
        "book.m4b",
        url,
        chapters="4, 2",
        subtitles="book.srt",
        subtitle_words=3,
        progress=lambda *count: counts.append(count),
    )
    with av.open("book.m4b") as file:
        assert [each["metadata"]["title"] for each in file.chapters()] == ["Two", "Four"]
    cues = list(Book.read("book.srt").preview())
    assert [cue.text for cue in cues] == ["Two.", "Same.", "Four.", "Same."]
    assert cues[0].start < 0.5 and cues[-1].end < made.seconds and counts[-1] == (4, 4)


@pytest.mark.parametrize(
    ("chapters", "indices"),
    [("2-3", range(3, 8)), ("4,1,1", [1, 2, 8, 9]), ("3\u2013", range(5, 10)), (2, [3, 4])],
)
def test_a_preview_keeps_the_numbers_of_the_whole_book(chapters, indices):
    whole = list(BOOK.preview())
    assert list(BOOK.preview(chapters=chapters)) == [whole[index - 1] for index in indices]


@pytest.mark.parametrize(
    ("chapters", "cause"),
    [
        ("5", "no chapter 5, only 1 to 4"),
        ("0-2", "no chapter 0"),
        ("2-999999999", "no chapter 999999999"),
        ("3-2", "backwards"),
        ("two", "such as 2-3,7"),
        ([1.5], "such as 2-3,7"),
        ("", "empty"),
    ],
)
def test_chapters_that_do_not_exist_are_refused(chapters, cause):
    with pytest.raises(RequestError, match=cause):
        BOOK.preview(chapters=chapters)


def test_a_segment_of_another_chapter_cannot_be_redone(url):
    with pytest.raises(RequestError, match="segment 2 to redo is not in the chapters"):
        BOOK.record("book", url, chapters="2", redo=[2, 3])


def test_a_dry_run_numbers_the_chapters_beside_its_json(capsys):
    assert main(["say", TEXT, "--markdown", "--dry-run", "--chapters=4"]) == 0
    printed, notes = capsys.readouterr()
    assert [json.loads(line)["index"] for line in printed.splitlines()] == [8, 9]
    assert "2: Two | 3: Three" in notes


def test_a_dry_run_names_the_voices_that_this_machine_lacks(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path))
    text = 'Ann: One.\nBob: <voice name="Onyx">Two.</voice>\n\nSix.'
    command = ["say", text, "--dry-run", "--cast=Ann=nvoa", "--voice=aloy"]
    assert main(command) == 0
    assert re.findall(r"unknown voice '(\w+)'", capsys.readouterr().err) == ["aloy", "nvoa"]
    assert main([*command, "--url=http://127.0.0.1:1"]) == 0
    assert "unknown voice" not in capsys.readouterr().err


def test_skipped_words_are_grouped_and_no_control_character_is_printed(tmp_path, capsys):
    rows = ["Go\x9b now.", "[\x1bc title\x07]", *(f"[sound{n}] [again]" for n in range(1000))]
    (tmp_path / "a.srt").write_text("00:00:01,000 --> 00:00:02,000\n" + "\n".join(rows))
    assert main(["say", f"--file={tmp_path}/a.srt", "--dry-run"]) == 0
    printed, notes = capsys.readouterr()
    assert json.loads(printed)["text"] == "Go\x9b now."
    assert (printed + notes).replace("\n", "").isprintable()
    assert all(f"[sound{n}]" in notes for n in range(1000)) and "[again] (1000 times)" in notes
    assert notes.count("sound or direction") == 1 and notes.count("\n") < 200


@pytest.mark.parametrize(
    ("is_remote", "output"),
    [(False, "a.wav"), (False, "a.m4b"), (True, "a.flac"), (True, "a.m4b"), (True, "a")],
)
def test_speed_and_sample_rate_reach_the_audio_and_the_subtitles(url, is_remote, output):
    source = [f"--url={url}"] if is_remote else ["--model=demo", "--device=cpu"]
    command = ["say", "Gate one.\n\nBus two.", "--seed=1", "--inference-timesteps=2", *source]
    command += [f"-o={output}", "--loudness=off", *(["--subtitles=a.srt"] * (output != "a"))]
    results = []
    for flags in ([], ["--speed=2", "--sample-rate=16000"]):
        assert main(command + flags) == 0
        with av.open("a/01.mp3" if output == "a" else output) as file:
            rate = file.streams.audio[0].rate
            seconds = sum(frame.samples for frame in file.decode(audio=0)) / rate
        end = seconds if output == "a" else list(Book.read("a.srt").preview())[-1].end
        results.append((rate, seconds, end))
    _, seconds, end = results[0]
    assert results[1] == pytest.approx((16_000, seconds / 2, end / 2), abs=0.12)
