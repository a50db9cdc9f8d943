"""Pauses, styles and the model's own codes in a text, and the times of its words."""

import numpy as np
import pytest

from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.books.formats.subtitles import spans_of
from voxcpm2_talker.synthesis.words import Word, estimate, past_pauses, words_in
from voxcpm2_talker.text.preparer import TextPreparer
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE
from voxcpm2_talker.text.tags import Pause

RATE = 8000


def read(text, **options):
    """Returns what the model gets, and the seconds of each pause."""
    request = Request(text, **options)
    script = TextPreparer(request, DEFAULT_SIZE)
    parts = script.prepare(text) + script.finish()
    return [part.seconds if isinstance(part, Pause) else part.spoken(request) for part in parts]


@pytest.mark.parametrize(
    ("tag", "seconds"),
    [
        ('<break time="1.5s"/>', 1.5),
        ("<break time='250ms' />", 0.25),
        ("<BREAK TIME=\u201c.5 s\u201d>", 0.5),
        ("<break time=2s/>", 2),
        ('<break strength="weak" time="1s"></break>', 1),
        ('<break strength="strong"/>', 0.75),
        ("<break/>", 0.5),
    ],
)
def test_a_break_as_people_write_it(tag, seconds):
    assert read(f"One{tag} two.") == ["One", seconds, "two."]


@pytest.mark.parametrize(
    "text",
    ["a <break in the clouds> b", "1 < 2 > 0", "<breakfast>", " (low) Hi ", "<spell>a</spell>"],
)
def test_other_text_reaches_the_model_untouched(text):
    assert read(text) == [text]


@pytest.mark.parametrize("tag", ['time="5"', 'time="-1s"', 'tim="1s"', 'time="11s"'])
def test_a_break_that_cannot_be_honoured_is_refused(tag):
    with pytest.raises(RequestError, match="<break"):
        read(f"One <break {tag}/>")


@pytest.mark.parametrize(
    ("text", "limit", "spoken"),
    [
        ("Good morning. (Please wait.) Thanks.", 22, ["Good morning.", "Please wait. Thanks."]),
        ("Terms\n\n(a) Keep the receipt.", 21, ["Terms", "a, Keep the receipt."]),
        ("(low voice)\n\nHello world. Go.", 15, ["(low voice)Hello world.", "(low voice)Go."]),
        ("()(The train is here.)", None, ["The train is here."]),
        ("(never closed", None, ["never closed"]),
        ("say {HH AH0 L OW1} [long laugh] so", 5, ["say", "{HH AH0 L OW1}", "[long laugh]", "so"]),
    ],
)
def test_only_the_very_start_is_a_style_and_codes_stay_whole(text, limit, spoken):
    assert read(text, segment_chars=limit) == spoken


def test_normalising_leaves_phonemes_alone():
    assert read("Gate 12 {HH AH0} {ni3} 4", normalize=True) == ["Gate twelve {HH AH0} {ni3} four"]


def test_words_are_given_as_they_were_written():
    text = "Well \u2014 it's $4.50, {HH AH0}! 「你好」，OK。"
    assert words_in(text) == ["Well", "it's", "$4.50,", "{HH AH0}!", "「你", "好」，", "OK。"]


def bursts(*spans):
    time = np.arange(round(RATE * (spans[-1][1] + 0.5))) / RATE
    return (sum((time >= a) & (time < b) for a, b in spans) * np.sin(2000 * time)).astype("f4")


def test_words_are_drawn_to_the_pauses_whatever_their_letters():
    spans = (0.3, 0.8), (1.0, 1.3), (2.0, 2.4), (2.6, 3.2)
    words = estimate("Our gate, seven now.", bursts(*spans), RATE)
    assert np.allclose([word[1:] for word in words], spans, atol=0.021)


def test_a_word_that_was_given_the_pause_before_it_starts_with_its_sound():
    aligned = [Word("a", 0.0, 0.5), Word("b", 0.5, 2.0), Word("c", 2.0, 2.4)]
    words = past_pauses(aligned, bursts((0.0, 0.6), (1.4, 2.4)), RATE)
    assert [word.start for word in words] == pytest.approx([0, 1.4, 2])


def test_without_a_pause_words_share_the_time_by_their_length():
    short, long = estimate("a platform", bursts((0.2, 1.2)), RATE)
    assert (short.start, long.end) == pytest.approx(
        (0.2, 1.2)
    ) and 0.3 < short.end == long.start < 0.55


@pytest.mark.parametrize("samples", [0, 10, 3000, 400_000])
def test_any_audio_gives_every_word_in_order(samples):
    audio = np.random.default_rng(0).normal(size=samples).astype("f4")
    words = estimate(text := "a platform, " * 40, audio, RATE)
    times = [time for word in words for time in word[1:]]
    assert [word.text for word in words] == text.split()
    assert times == sorted(times) and times[-1] <= samples / RATE


def test_short_cues_join_to_the_text():
    text = "One \u2014 two, three four five ..."
    cues = list(spans_of(text, estimate(text, bursts((0, 2)), RATE), 4))
    assert [cue[2] for cue in cues] == ["One \u2014 two,", " three four five ..."]
    assert cues[0][0] == 0 < cues[0][1] == cues[1][0] < cues[1][1] == 2
