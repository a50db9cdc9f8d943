"""A subtitle file becomes one track. A stand-in speaks each word as half a second of a tone."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.books.tones import ToneServer, tones_in
from tests.loopback import serving
from voxcpm2_talker import Book, RequestError
from voxcpm2_talker.books import proof
from voxcpm2_talker.books.formats.subtitles import Cue
from voxcpm2_talker.cli import main

EDGE = 0.07  # seconds: the quiet that stays around speech, and what stretching blurs


@pytest.fixture
def asked():
    return []


@pytest.fixture
def url(asked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(type("Handler", (ToneServer,), {"asked": asked})) as url:
        yield url


def film(*cues, cast=None):
    written = (Cue(number, *cue).written_as(".srt") for number, cue in enumerate(cues, 1))
    Path("film.srt").write_text("".join(written))
    return Book.read("film.srt", cast=cast)


def assert_tones(*expected):
    np.testing.assert_allclose(tones_in("film.wav"), expected, atol=EDGE)


@pytest.mark.parametrize("rate", [8000, 48_000])
def test_cues_start_at_their_times_and_long_ones_are_sped_up_at_the_same_pitch(url, rate):
    made = film((6, 8, "a b c d e"), (1, 4, "a b"), (9, 11, "a")).record(
        "film.wav", url, sample_rate=rate
    )
    assert_tones((1, 2, 200), (6, 8, 200), (9, 9.5, 200))
    assert (made.misfits, made.seconds, soundfile.info("film.wav").samplerate) == ((), 11, rate)


def test_an_overrun_is_whole_and_listed_and_later_cues_return_to_their_times(url, capsys):
    film((1, 2, "a b c d e f"), (2, 3.1, "a b"), (4, 5, "a"))
    assert main(["say", "--file=film.srt", "-o=film.wav", f"--url={url}", "--max-speed=2"]) == 0
    assert_tones((1, 2.5, 200), (2.55, 3.1, 200), (4, 4.5, 200))
    notes = capsys.readouterr().err
    assert "Cue 1 at 00:00:01.000 (segment 1) overruns by 0.5" in notes and ": a b c d e f" in notes
    assert "Cue 2 at 00:00:02.000 (segment 2) starts 0.5" in notes and "Cue 3" not in notes


def test_overlapping_cues_take_turns(url):
    book = film((0, 9, "a b c d e"), (2, 5, "a b"), (2, 5, "c"), (7, 6, "a b c"))
    made = book.record("film.wav", url)
    assert_tones((0, 2, 200), (2, 3, 200), (3.1, 3.6, 200), (7, 8, 200))
    assert [(m.cue, m.delay > 1, m.overrun > 1) for m in made.misfits] == [
        (3, True, False),
        (4, False, True),
    ]


@pytest.mark.parametrize(("speed", "ends"), [(0.5, (3, 7)), (2, (1.5, 6))])
def test_speed_holds_for_every_cue_that_has_the_time(url, speed, ends):
    film((1, 4, "a b"), (5, 7, "a b c d")).record("film.wav", url, speed=speed)
    assert_tones((1, ends[0], 200), (5, ends[1], 200))


def test_the_speakers_of_one_cue_share_its_time_and_are_levelled(url):
    book = film((1, 3, "- ANNA: Aa b. - BOB: Cc d e."), cast={"anna": "nova", "bob": "onyx"})
    assert not book.record("film.wav", url, loudness=-20).misfits
    assert_tones((1, 1.8, 400), (1.85, 3, 800))


def test_an_unknown_voice_is_refused_before_any_speech(url, asked):
    with pytest.raises(RequestError, match="nove"):
        film((1, 2, "a"), (3, 4, "ANNA: b"), cast={"Anna": "nove"}).record("film.wav", url)
    assert not asked


def test_retiming_makes_nothing_and_an_edit_or_a_redo_only_its_cue(url):
    cues = [(0, 4, "a b c d e f"), (5, 6, "a"), (7, 8, "a")]
    assert film(*cues).record("film.wav", url).made == (1, 2, 3)
    cues = [(start + 1, start + 1.4, text) for start, _, text in cues]
    assert film(*cues).record("film.wav", url, max_speed=3, speed=1.1).made == ()
    assert film(*cues).record("film.wav", url, redo=[2]).made == (2,)
    assert film(*cues[:2], (8, 9, "b")).record("film.wav", url).made == (3,)


def test_check_hears_each_cue(url, monkeypatch):
    monkeypatch.setattr(proof.Transcriber, "__init__", lambda *_: None)
    monkeypatch.setattr(proof.Transcriber, "transcribe", lambda *_: "gate one")
    made = film((1, 3, "Gate one."), (4, 6, "Exit now.")).record("film.wav", url, check=True)
    assert made.misheard == {2: "gate one"}
    assert_tones((1, 2, 200), (4, 5, 200))


@pytest.mark.parametrize(("words", "count"), [(None, 2), (2, 3)])
def test_new_subtitles_have_the_times_of_the_track(url, words, count):
    book = film((1, 4, "aa bb"), (6, 7.6, "aa bb cc dd"))
    book.record("film.wav", url, subtitles="new.vtt", subtitle_words=words)
    times = [(each.start, each.end) for each in Book.read("new.vtt").preview()]
    assert len(times) == count
    np.testing.assert_allclose([*times[0], times[1][0], times[-1][1]], [1, 2, 6, 7.6], atol=EDGE)


def test_an_hour_of_silence_is_never_in_memory(url):
    book = film((0, 1, "a"), (3600, 3601, "b"))
    Book("a").record("warm.flac", url, sample_rate=8000)  # for the imports
    tracemalloc.start()
    try:
        book.record("film.flac", url, sample_rate=8000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert soundfile.info("film.flac").duration == 3601 and peak < 3600 * 8000 * 4 / 2


def test_a_dry_run_shows_times_and_voices(url, capsys):
    film((1, 2.5, "ANNA: [coughs] Gate one."))
    assert main(["say", "--file=film.srt", "--dry-run", "--cast", "Anna = nova"]) == 0
    printed, notes = capsys.readouterr()
    expected = {"cue": 1, "start": 1, "end": 2.5, "voice": "nova", "text": "Gate one.", "pause": 0}
    assert expected.items() < json.loads(printed).items()
    assert "[coughs]" in notes and "ANNA" in notes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--file=film.srt", "--max-speed=0.9"], "from the speed, 1, to 4, not 0.9"),
        (["--file=film.srt", "--max-speed=nan"], "not nan"),
        (["--file=film.srt", "--paragraph-pause=1"], "takes no pauses"),
        (["--file=film.srt", "--max-new-tokens=9"], "would cut a book short"),
        (["--file=film.srt", "--cast=Bob=nova"], "'Bob', who never speaks"),
        (["--file=film.srt", "--cast=Anna=nova", "--cast=Anna=onyx"], "two voices"),
        (["One.", "--max-speed=2"], "only for a subtitle file"),
    ],
)
def test_say_refuses_before_any_speech(url, asked, capsys, arguments, cause):
    film((1, 2, "ANNA: Go."))
    assert main(["say", *arguments, "-o=film.wav", f"--url={url}"]) == 1
    assert cause in capsys.readouterr().err and not asked


def test_the_demo_dubs_a_single_cue_in_this_process(url):
    film((2, 4, "Gate one."))
    flags = ["--model=demo", "--device=cpu", "--inference-timesteps=2", "--seed=1"]
    assert main(["say", "--file=film.srt", "-o=film.wav", *flags]) == 0
    tones = tones_in("film.wav")
    assert 2 <= tones[0][0] < 2.3 and soundfile.info("film.wav").duration == 4
