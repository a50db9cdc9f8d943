"""Plain text as Project Gutenberg, Aozora Bunko and people at a keyboard write it."""

import pytest

from voxcpm2_talker import Book

GUTENBERG = """Title: Night Trains
Author: Ann Lee

*** START OF THE PROJECT GUTENBERG EBOOK NIGHT
TRAINS ***

Contents

 CHAPTER I.   Night     3
 CHAPTER II.  Day       9

CHAPTER I.
Night

She had read _The Night
Train_ twice.[1]

[1] A timetable.

[Illustration: A station]

CHAPTER II.
Day

It came.

*** END OF THE PROJECT GUTENBERG EBOOK NIGHT TRAINS ***

Terms."""


def rows(text):
    return [(each.chapter, each.spoken) for each in Book(text).preview(output="a.m4b")]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_book_from_project_gutenberg(newline):
    text = GUTENBERG.replace("\n", newline)
    assert [spoken for _, spoken in rows(text)] == [
        "CHAPTER ONE. Night.",
        "She had read The Night Train twice.",
        "CHAPTER TWO. Day.",
        "It came.",
    ]
    assert len({chapter for chapter, _ in rows(text)}) == 2
    book = Book(text)
    assert (book.title, book.author) == ("Night Trains", "Ann Lee")
    assert [each.partition(":")[0] for each in book.skipped] == [
        *["Project Gutenberg licence"] * 2,
        *["table of contents", "note mark", "note", "picture"],
    ]


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        (
            "第一章 出发\n\u3000\u3000火车开了。\n第二章 到达\n\u3000\u3000天亮了。",
            ["第一章 出发", "第二章 到达"],
        ),
        ("Chapter 1\nIt left.\nChapter 2\nIt came.", ["Chapter 1", "Chapter 2"]),
    ],
)
def test_a_heading_needs_no_blank_line(text, titles):
    assert [chapter for chapter, _ in rows(text)] == [titles[0], titles[0], titles[1], titles[1]]


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("駅《えき》に着いた。", "駅に着いた。"),
        ("夜の\uff5cＪＲ線《せん》だ。", "夜のＪＲ線だ。"),  # noqa: RUF001
        ("※\uff3b\uff03「口+七」\uff3d《しか》られた。", "しかられた。"),
    ],
)
def test_a_word_with_a_reading_is_spoken_once(text, want):
    assert rows(text) == [(None, want)]
    assert len(Book(text).skipped) == 1


@pytest.mark.parametrize(
    "text",
    [
        "We saw it in\nChapter 4.\nThen we left.",
        "It ended.\nChapter 4\nwas the best.",
        "Read items[1] of my_long_name, __init__ and /a/_b_/c.",
        "[1] First.\n\n[2] Second.",
        "我读了《红楼梦》。",
        "Contents\n\nIt was full.\n\nIt was red.",
        " Go  on.\r\n",
    ],
)
def test_ordinary_text_stays_as_it_was_typed(text):
    book = Book(text)
    assert [(each.chapter, each.text) for each in book.preview()] == [(None, text)]
    assert book.skipped == ()


def test_the_colour_codes_of_a_captured_output_are_not_spoken(tmp_path):
    (path := tmp_path / "a.txt").write_text("\x1b[1;32mThe train is here.\x1b[0m It is late.\x00")
    assert [each.text for each in Book.read(path).preview()] == ["The train is here. It is late."]


def test_sentences_under_the_word_contents_are_no_table():
    text = "Contents\n\nTwo eggs\nOne lemon\n\nTwo eggs go in first.\n\nOne lemon is squeezed."
    assert Book(text).skipped == ()
