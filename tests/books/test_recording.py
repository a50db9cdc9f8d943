"""A book is made, resumed, edited, repaired and levelled. The demo speaks, in few solver steps."""

import re
from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile

from tests.api.test_long_text import fail_generation
from tests.books.epubs import picture
from tests.oracle import LOW, assert_same_audio
from voxcpm2_talker import Book, Engine, GenerationError, RequestError, TalkerError
from voxcpm2_talker.audio.loudness import LoudnessMeter
from voxcpm2_talker.books import proof
from voxcpm2_talker.books.caching.parts import PartsFolder
from voxcpm2_talker.books.proof import badness
from voxcpm2_talker.cli import main

RATE = 48_000
TEXT = "# One\n\nGate one.\n\nBus two.\n\n# Two\n\nGate one.\n\nExit ten."
QUICK = {"inference_timesteps": 2, "seed": 1, "voice": "low"}


@pytest.fixture(scope="module")
def voices():
    return {"low": LOW, "high": LOW.with_name("high_voice.wav")}


@pytest.fixture(scope="module")
def demo(voices):
    return Engine("demo", device="cpu", max_batch_size=4, voices=voices)


@pytest.fixture
def record(demo, tmp_path):
    def record(name="book.wav", text=TEXT, engine=demo, **options):
        return Book(text, markdown=True).record(tmp_path / name, engine, **QUICK | options)

    return record


def loudness(parts, rate):
    meter = LoudnessMeter(rate)
    for part in parts:
        meter.add(part)
    return meter.finish()


def audio(path):
    return soundfile.read(path, dtype="float32")[0]


def cues(path):
    """Each one's span in samples, and its text."""

    def sample(clock):
        return round(float(clock[6:].replace(",", ".")) * RATE)

    blocks = [block.splitlines() for block in path.read_text().strip().split("\n\n")]
    return [(slice(*map(sample, times.split(" --> "))), text) for _, times, text in blocks]


@pytest.mark.parametrize("voice", ["low", None])
def test_after_a_failure_only_the_rest_is_made_and_equals_an_unbroken_run(
    record, tmp_path, voices, voice
):
    failing = Engine("demo", device="cpu", max_batch_size=2, voices=voices)
    fail_generation(failing, lambda seen: seen[3:4])
    with pytest.raises(GenerationError):
        record(engine=failing, voice=voice, seed=None)
    resumed = record(voice=voice, seed=None)
    assert resumed.made == (4, 5, 6)
    assert record("whole.wav", voice=voice, seed=resumed.seed).made == (1, 2, 3, 4, 5, 6)
    assert_same_audio(audio(tmp_path / "book.wav"), audio(tmp_path / "whole.wav"))


def test_after_an_edit_only_what_changed_is_made(record, tmp_path):
    first, edited = record(), TEXT.replace("Bus two.", "Bus six.\n\nTrain nine.")
    count = len(list(first.parts.glob("*.wav")))
    assert record(text=edited).made == (3, 4)
    assert len(list(first.parts.glob("*.wav"))) == count + 1, "the old part has gone"
    record("fresh.wav", edited)
    assert_same_audio(audio(tmp_path / "book.wav"), audio(tmp_path / "fresh.wav"))
    assert record("book.flac", edited, heading_pause=2, loudness=-20).made == ()
    assert record(text=edited, lexicon={"exit": "gate"}).made == (7,)


@pytest.mark.parametrize("change", [{"seed": 2}, {"voice": "high"}, {"cfg_value": 1.5}])
def test_whatever_changes_the_audio_makes_it_again(record, change):
    record(text="One.")
    assert record(text="One.", **change).made == (1,)


def test_a_damaged_part_is_made_again(record, tmp_path):
    parts, want = record().parts, audio(tmp_path / "book.wav")
    empty, halved, *_ = parts.glob("*.wav")
    empty.write_bytes(b"")
    halved.write_bytes(halved.read_bytes()[:20_000])
    assert len(record().made) == 2
    assert_same_audio(audio(tmp_path / "book.wav"), want)


def test_redo_changes_those_segments_alone_and_for_good(record, tmp_path):
    def segments(**options):
        made = record(subtitles=tmp_path / "book.srt", **options).made
        whole = audio(tmp_path / "book.wav")
        return made, [whole[span].tobytes() for span, _ in cues(tmp_path / "book.srt")]

    (_, first), (made, second) = segments(), segments(redo=[2, 6])
    assert made == (2, 6) and first[1] != first[4], "equal texts are two generations"
    assert [a == b for a, b in zip(first, second, strict=True)] == [1, 0, 1, 1, 1, 0]
    assert segments() == ((), second)
    assert segments(redo=[2])[1][1] not in (first[1], second[1])
    with pytest.raises(RequestError, match="no segment 7 to redo"):
        record(redo=[7])


def test_pauses_are_silence_and_subtitles_keep_the_written_word(record, tmp_path):
    text = '# One\n\nGoat one.\n\nTwo. <break time="2s"/>\n\nTen.'
    record(text=text, subtitles=tmp_path / "book.srt", lexicon={"goat": "gate"})
    spans, texts = zip(*cues(tmp_path / "book.srt"), strict=True)
    gaps = [audio(tmp_path / "book.wav")[a.stop : b.start] for a, b in pairwise(spans)]
    assert texts == ("One.", "Goat one.", "Two.", "Ten.")
    assert [len(gap) / RATE for gap in gaps] == [1.2, 0.5, 2] and not any(map(np.any, gaps))


def test_an_m4b_has_chapters_a_title_and_a_cover(demo, tmp_path):
    book = Book(TEXT, markdown=True)
    book.title, book.author, book.cover = "Zoë's = train; #1", "Anonymous", picture("PNG")
    (left_by_a_kill := tmp_path / "a.partial-0123ab.m4b").touch()
    made = book.record(out := tmp_path / "a.m4b", demo, subtitles=tmp_path / "a.srt", **QUICK)
    with av.open(out) as file:
        assert (file.metadata["title"], file.metadata["artist"]) == (book.title, book.author)
        chapters = [(c["metadata"]["title"], c["start"] * c["time_base"]) for c in file.chapters()]
        assert bytes(next(file.demux(video=0))) == book.cover
    with av.open(out) as file:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert not left_by_a_kill.exists()
    second = cues(tmp_path / "a.srt")[3][0].start / RATE
    assert chapters == [("One", 0), ("Two", pytest.approx(second, abs=0.002))]
    assert len(samples) / RATE == pytest.approx(made.seconds, abs=0.05)
    assert loudness([samples], RATE) == pytest.approx(-18, abs=0.5) and abs(samples).max() < 1


def test_a_folder_gets_a_file_for_each_chapter(record, tmp_path):
    record("book", TEXT.replace("# Two", "# ../Two: ten?"), chapter_format="wav")
    assert sorted(p.name for p in (tmp_path / "book").iterdir()) == ["01 One.wav", "02 Two ten.wav"]
    (tmp_path / "book" / "mine.txt").touch()
    record("book", chapter_format="wav")
    assert record("book.wav").made == ()
    *files, mine = sorted((tmp_path / "book").iterdir())
    assert [file.name for file in (*files, mine)] == ["01 One.wav", "02 Two.wav", "mine.txt"]
    assert np.array_equal(np.concatenate([*map(audio, files)]), audio(tmp_path / "book.wav"))


@pytest.mark.parametrize("lufs", [-30, -14])
def test_two_voices_are_made_equally_loud_without_clipping(record, tmp_path, lufs):
    text = 'Good morning, welcome.\n\n<voice name="high">The next train leaves now.</voice>'
    record(text=text, subtitles=tmp_path / "book.srt", loudness=lufs)
    whole, (_, (second, _)) = audio(tmp_path / "book.wav"), cues(tmp_path / "book.srt")
    levels = [loudness([part], RATE) for part in np.split(whole, [second.start])]
    assert levels == pytest.approx([lufs, lufs], abs=0.5) and abs(whole).max() < 0.85


def test_loudness_is_that_of_the_standard():
    """A sine of 997 Hz at full scale, in one channel, is -3.01 LUFS."""
    sine = np.sin(2 * np.pi * 997 * np.arange(2 * RATE) / RATE).astype(np.float32)
    assert loudness(np.split(sine / 10, 2), RATE) == pytest.approx(-23.01, abs=0.1)


def test_an_unknown_second_voice_shows_before_any_speech(record, tmp_path):
    with pytest.raises(RequestError, match="nobody"):
        record(text=f'{TEXT} <voice name="nobody">One.</voice>')
    assert not list(tmp_path.rglob("*.wav"))


def test_two_runs_do_not_share_a_folder(record, tmp_path):
    with (
        PartsFolder(tmp_path / "book.parts", RATE).opened(),
        pytest.raises(TalkerError, match="another"),
    ):
        record()


def test_check_tries_a_bad_segment_again_and_lists_one_that_stays_bad(record, monkeypatch):
    class Transcriber:
        def __init__(self, name, device):
            pass

        def transcribe(self, *_):
            return transcripts.pop(0)

    monkeypatch.setattr(proof, "Transcriber", Transcriber)
    transcripts = ["gate", "Gate one!"]
    assert (record(text="Gate one.", check=True).misheard, transcripts) == ({}, [])
    assert record(text="Gate one.", check=True).made == ()
    transcripts = ["", "exit ten", "ten"]
    assert record(text="Exit ten now.", check=True).misheard == {1: "exit ten"}
    assert record(text="Exit ten now.", check=True).made == ()


@pytest.mark.parametrize(
    ("transcript", "is_bad"),
    [
        ("Mister Darcey has twelve gates, in Kent", False),
        ("Mr. Darcy has twelve in Kent.", True),
        ("Mr. Darcy has twelve gates in Kent Kent.", True),
        ("Mr. Darcy has twelve boats to sell.", True),
        ("", True),
    ],
)
def test_a_lost_word_is_bad_and_another_spelling_is_not(transcript, is_bad):
    assert (badness("Mr. Darcy has 12 gates [sigh] in Kent.", transcript) >= 1) == is_bad


@pytest.mark.parametrize("voice", [{"ref_audio": LOW}, {}])
def test_a_plain_text_file_gives_what_the_text_gives(demo, tmp_path, capsys, voice):
    (file := tmp_path / "a.txt").write_text(text := "Gate one.\n\nChapter 2\n\nBus two. Ten.")
    options = {"seed": 1, "inference_timesteps": 2, "segment_chars": 10} | voice
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = ["say", f"--file={file}", f"-o={tmp_path}/a.wav", "--model=demo", "--device=cpu"]
    assert main([*command, *flags]) == main([*command, *flags]) == 0
    assert "0 segments were made, and 4 were kept" in capsys.readouterr().err
    assert_same_audio(audio(tmp_path / "a.wav"), demo.speak(text, **options).audio)


def test_a_capped_document_is_one_text(tmp_path):
    (file := tmp_path / "a.md").write_text(TEXT)
    flags = [f"--file={file}", "--model=demo", "--device=cpu", "--max-new-tokens=2"]
    assert main(["say", *flags, f"-o={tmp_path}/a.wav"]) == 0
    assert soundfile.info(tmp_path / "a.wav").duration == 0.32
    assert main(["say", *flags, f"-o={tmp_path}/a.m4b"]) == 1


def test_another_speed_or_rate_reuses_the_parts_and_moves_the_cues(record, tmp_path):
    def times(**options):
        made = record(subtitles=tmp_path / "book.srt", subtitle_words=1, **options)
        return made, np.array([span.stop / RATE for span, _ in cues(tmp_path / "book.srt")])

    slow, slow_ends = times()
    fast, fast_ends = times(speed=2, sample_rate=16_000, loudness=-20)
    info = soundfile.info(tmp_path / "book.wav")
    assert (fast.made, info.samplerate, info.duration) == ((), 16_000, fast.seconds)
    assert fast.seconds == pytest.approx(slow.seconds / 2, abs=0.2)
    assert fast_ends == pytest.approx(slow_ends / 2, abs=0.2)
    assert loudness([audio(tmp_path / "book.wav")], 16_000) == pytest.approx(-20, abs=0.5)


def test_redoing_the_opening_of_a_book_without_a_voice_changes_nothing_else(record):
    record(voice=None)
    assert record(voice=None, redo=[1]).made == (1,)
    assert record(voice=None).made == ()


def test_check_runs_whisper_on_the_device_that_was_asked_for(serve, tmp_path, monkeypatch, capsys):
    def load_whisper(name, device):
        raise TalkerError(f"loaded on {device}")

    monkeypatch.setattr("voxcpm2_talker.synthesis.recognition.whisper.load_whisper", load_whisper)
    monkeypatch.setattr(proof, "pick_device", lambda name: name or "the default")
    flags = [f"--url={serve()}", "--check", "--device=cuda:1"]
    assert main(["say", "One.", f"-o={tmp_path}/a.wav", *flags]) == 1
    main(["say", "One.", f"-o={tmp_path}/a.wav", "--model=demo", "--check", "--device=cpu"])
    assert re.findall("loaded on (.*)", capsys.readouterr().err) == ["cuda:1", "cpu"]
