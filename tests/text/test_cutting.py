"""Where a long text is cut."""

import random

import pytest
import regex
import sentencex
from hypothesis import given, settings
from hypothesis import strategies as st

from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.text.cutting import cut
from voxcpm2_talker.text.streaming import Splitter
from voxcpm2_talker.text.tags import CODE


@pytest.mark.parametrize(
    "segments",
    [
        ["Go. Ask Dr. Smith now.", "It is 3.5 km. Walk it.", "J. R. Tolkien did not."],
        ["One more.", "We met Dr. Smith there."],
        ['"Is he? I think so." she said.', "Then she left the room."],
        ['"First this, then that.', 'And after that, more."', "So he said to us all."],
        ["(First this, then that.", "And after that, more.)"],
        ["When it costs 1,234 pounds,", "at 10:15 on the dot, we go."],
        ["we walk with", "Dr. Smith to"],
        ["यह एक वाक्य है।", "यह दूसरा है॥"],
        ["هل هذا سؤال؟", "نعم هو كذلك"],
        ["Да, так.", "Он жил в г. Москве."],  # noqa: RUF001
    ],
)
def test_spaced_scripts(segments):
    assert cut(" ".join(segments), max(map(len, segments))) == segments


@pytest.mark.parametrize(
    "segments",
    [
        ["你好。", "今天是3.5元。", "真的吗。好的。"],
        ["「这是第一句。", "这是第二句。」"],
        ["这是前半句，", "这是后半句。"],
        ["こんにちは。", "元気です。"],
        ["น้ำ", "น้ำ"],
    ],
)
def test_scripts_without_spaces(segments):
    assert cut("".join(segments), max(map(len, segments))) == segments


@pytest.mark.parametrize("limit", range(3, 9))
def test_a_number_between_chinese_characters_stays_whole(limit):
    assert any("3.5" in segment for segment in cut("一二三四3.5五六", limit))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_blank_line_ends_a_segment_and_a_wrapped_line_does_not(newline):
    text = "Title\n \nA line that\nwraps.\n\n---\n\nThe end.".replace("\n", newline)
    assert cut(text, 30) == ["Title", "A line that wraps.", "The end."]


def test_by_default_a_segment_is_about_as_long_to_say_in_any_script():
    assert {len(segment) for segment in cut("Nine char. " * 270)} == {296}
    assert {len(segment) for segment in cut("这是一个句子。" * 140)} == {98}


def test_sentencex_is_never_given_much_at_once(monkeypatch):
    sizes, segment = [], sentencex.segment
    monkeypatch.setattr(sentencex, "segment", lambda *a: sizes.append(len(a[1])) or segment(*a))
    sentences = [f"Ask Dr. Who about {number}.5 eggs." for number in range(1000, 1500)]
    segments = cut("and " * 2000 + " ".join(sentences), 42)
    assert segments[-499:] == sentences[1:]
    assert max(sizes) <= 2000


def test_a_text_that_fits_or_may_not_be_cut_is_untouched():
    assert cut(text := " One.\n\n" + " " * 900 + "Two. ") == [text]
    assert cut(text := "One. " * 900, 0) == [text]


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.text("ab3 .,\n\"'()“”你。，?😀") | st.text(), st.integers(1, 12))
def test_no_word_is_lost_or_moved(text, limit):
    def spoken(text):
        return [character for character in text if character.isalnum() and has_speech(character)]

    segments = cut(text, limit)
    assert spoken("".join(segments)) == spoken(text)
    if segments != [text] and text.isascii():
        assert all(len(segment) <= limit or CODE.fullmatch(segment) for segment in segments)
        assert all(map(has_speech, segments))


@pytest.mark.parametrize(
    ("text", "limit", "want"),
    [
        (
            "Do this first. 1. Shut the door. 2. Turn off the lamp.",
            36,
            ["Do this first. 1. Shut the door.", "2. Turn off the lamp."],
        ),
        (
            "我们先去车站,然后坐火车去北京,最后回家。",
            11,
            ["我们先去车站,", "然后坐火车去北京,", "最后回家。"],
        ),
        (
            "Wir kommen bald. Es war am 3. Oktober sehr kalt.",
            32,
            ["Wir kommen bald.", "Es war am 3. Oktober sehr kalt."],
        ),
        (
            "Ya es tarde. Llegó la Srta. Ruiz a la casa.",
            31,
            ["Ya es tarde.", "Llegó la Srta. Ruiz a la casa."],
        ),
        (
            "He said да to them. Then Gen. Smith left the room.",
            31,
            ["He said да to them.", "Then Gen. Smith left the room."],
        ),
    ],
)
def test_numbers_titles_and_words_stay_with_what_they_belong_to(text, limit, want):
    assert cut(text, limit) == want


@pytest.mark.parametrize("limit", range(4, 12))
def test_chinese_without_a_mark_is_cut_between_words(limit):
    segments = cut("我们先去车站然后坐火车去北京最后回家", limit)
    assert all(
        any(word in segment for segment in segments) for word in ("车站", "火车", "北京", "然后")
    )


def test_so_is_a_text_longer_than_the_parsers_window():
    segments = cut(text := "我们先去车站然后坐火车去北京" * 400, 7)
    assert "".join(segments) == text and sum(segment.count("火车") for segment in segments) == 400


@pytest.mark.parametrize(
    "sentences",
    [
        ["Do this:\n1. Shut the door.", "2. Go."],
        ["Es war am 3. Oktober.", "Dann kam er."],
        ["Llegó la Srta. Ruiz.", "Gen. Smith too."],
        ["I counted 4.", "Then I left."],
    ],
)
def test_a_streamed_text_has_the_same_sentences(sentences):
    splitter = Splitter("sentence")
    found = [unit for character in " ".join(sentences) for unit in splitter.feed(character)]
    assert found + splitter.flush() == sentences


@pytest.mark.parametrize("seed", range(40))
def test_every_word_comes_once_whole_and_in_its_place(seed):
    rng = random.Random(seed)
    before = [""] * 9 + ["(", '"', "“", "Dr. ", "2. ", "- ", "«"]
    after = [" "] * 9 + [". ", ", ", "? ", ".) ", '." ', "... ", "—", "\n", "\r\n\r\n", "。", "; "]
    words = [f"{rng.choice(['w', 'W', 'é', 'ж'])}{n}x" for n in range(rng.choice([20, 900]))]
    text = "".join(rng.choice(before) + word + rng.choice(after) for word in words)
    segments = cut(text, rng.choice([None, 16, 40, 200]))
    assert [word for segment in segments for word in regex.findall(r"\w[0-9]+x", segment)] == words
