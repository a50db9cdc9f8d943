"""Where a long text is cut, and how its numbers are spelled."""

import pytest
import sentencex
from hypothesis import given, settings
from hypothesis import strategies as st

from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.text.cutting import cut
from voxcpm2_talker.text.numbers import language_of, spell_out
from voxcpm2_talker.text.tags import CODE


@pytest.mark.parametrize(
    "pieces",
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
def test_spaced_scripts(pieces):
    assert cut(" ".join(pieces), max(map(len, pieces))) == pieces


@pytest.mark.parametrize(
    "pieces",
    [
        ["你好。", "今天是3.5元。", "真的吗。好的。"],
        ["「这是第一句。", "这是第二句。」"],
        ["这是前半句，", "这是后半句。"],
        ["一二三四", "3.5五六"],
        ["こんにちは。", "元気です。"],
        ["น้ำ", "น้ำ"],
    ],
)
def test_scripts_without_spaces(pieces):
    assert cut("".join(pieces), max(map(len, pieces))) == pieces


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_blank_line_ends_a_piece_and_a_wrapped_line_does_not(newline):
    text = "Title\n \nA line that\nwraps.\n\n---\n\nThe end.".replace("\n", newline)
    assert cut(text, 30) == ["Title", "A line that wraps.", "The end."]


def test_by_default_a_piece_is_about_as_long_to_say_in_any_script():
    assert {len(piece) for piece in cut("Nine char. " * 270)} == {296}
    assert {len(piece) for piece in cut("这是一个句子。" * 140)} == {98}


def test_sentencex_is_never_given_much_at_once(monkeypatch):
    sizes, segment = [], sentencex.segment
    monkeypatch.setattr(sentencex, "segment", lambda *a: sizes.append(len(a[1])) or segment(*a))
    sentences = [f"Ask Dr. Who about {number}.5 eggs." for number in range(1000, 1500)]
    pieces = cut("and " * 2000 + " ".join(sentences), 42)
    assert pieces[-499:] == sentences[1:]
    assert max(sizes) <= 2000


def test_a_text_that_fits_or_may_not_be_cut_is_untouched():
    assert cut(text := " One.\n\n" + " " * 900 + "Two. ") == [text]
    assert cut(text := "One. " * 900, 0) == [text]


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.text("ab3 .,\n\"'()“”你。，?😀") | st.text(), st.integers(1, 12))
def test_no_word_is_lost_or_moved(text, limit):
    def spoken(text):
        return [character for character in text if character.isalnum() and has_speech(character)]

    pieces = cut(text, limit)
    assert spoken("".join(pieces)) == spoken(text)
    if pieces != [text] and text.isascii():
        assert all(len(piece) <= limit or CODE.fullmatch(piece) for piece in pieces)
        assert all(map(has_speech, pieces))


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("Gate 12 at 10:15.", "Gate twelve at ten fifteen."),
        ("On 2024-01-05.", "On the fifth of january twenty twenty four."),
        ('Say "4" or \\ 5', 'Say "four" or \\ five'),
        ("共3.5元。", "共三点五元。"),
        ("今日は3月5日です", "今日は三月五日です"),
        ("Он купил 12 яблок", "Он купил 12 яблок"),
        ("Mr. X has  none", "Mr. X has  none"),
    ],
)
def test_numbers_are_spelled_in_the_language_of_their_script(text, want):
    assert spell_out(text, None) == want


def test_a_number_alone_takes_the_language_of_the_whole_text():
    assert spell_out("3.5", language_of("这是中文")) == "三点五"
