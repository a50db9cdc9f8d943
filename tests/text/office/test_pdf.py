"""How a PDF's lines become chapters and paragraphs, and what is listed as skipped."""

from itertools import chain

import pytest
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont

from tests.text.office.files import chapters, skipped, texts
from voxcpm2_talker import Book

PROSE = ["The train left the station at noon, and", "all of us waved until it was long gone."]
SENTENCE = " ".join(PROSE)


def test_the_outline_gives_chapters_even_within_a_page_or_at_a_picture(pdf):
    pdf.canvas.setTitle("Tides")
    pdf.canvas.setAuthor("Zoë Lee")
    pdf.bookmark("One")
    pdf.write(200, *PROSE)
    pdf.bookmark("A section", 290, level=1)
    pdf.write(300, "Not a chapter.")
    pdf.bookmark("Two", 390)
    pdf.write(400, "Then it rained.")
    pdf.turn()
    pdf.bookmark("Three")
    pdf.picture()
    pdf.turn()
    pdf.write(200, "The end.")
    book = Book.read(pdf.save())
    assert (book.title, book.author) == ("Tides", "Zoë Lee")
    assert list(map(str, book.skipped)) == ["page 2, which is only a picture"]
    assert [(each.chapter, each.text) for each in book.preview()] == [
        ("One", SENTENCE),
        ("One", "Not a chapter."),
        ("Two", "Then it rained."),
        ("Three", "The end."),
    ]


def test_without_an_outline_the_largest_headings_give_chapters(pdf):
    for number, title in enumerate(("Ebb", "Flow"), 1):
        pdf.write(80, f"Chapter {number}", size=12)
        pdf.write(120, title, size=20)
        pdf.write(200, "A section", font="Courier-Bold")
        pdf.write(212, *PROSE)
        pdf.turn()
    document = pdf.read()
    assert [title for title, _ in chapters(document)] == ["Chapter 1. Ebb", "Chapter 2. Flow"]
    assert [block.kind for block in document.blocks] == ["heading", "heading", "paragraph"] * 2
    assert (document.title, document.author, document.skipped) == (None, None, [])


def test_running_heads_are_listed_and_a_word_is_joined_across_them(pdf):
    pages = [["It was a long and rather extraor-"], ["dinary day for all of those who"]]
    pages += [["came along to see the ship sail,"], ["and it ended well, in the year", "1850"]]
    heads = ["Ann Lee", "Chapter 1: Ebb", "Ann Lee", "Chapter 1: Ebb"]
    for number, (head, lines) in enumerate(zip(heads, pages, strict=True), 7):
        pdf.write(760, f"- {number} -", x=290)
        pdf.write(300, *lines)
        pdf.write(40, head)
        pdf.turn()
    document = pdf.read()
    assert " ".join(texts(document)) == " ".join(chain(*pages)).replace("- ", "")
    assert texts(document)[0].startswith(
        "It was a long and rather extraordinary day for all of those who came"
    )
    assert skipped(document) == [
        each
        for number, head in enumerate(heads, 7)
        for each in (("running head", head), ("page number", f"- {number} -"))
    ]


def test_a_head_that_changes_on_every_page_is_known_by_its_page_number(pdf):
    for number, head in enumerate(("Chapter 1: Ants", "Chapter 2: Bees", "Chapter 3: Cats"), 11):
        pdf.write(40, head)
        pdf.write(40, str(number), x=500)
        pdf.write(200, *PROSE)
        pdf.turn()
    assert texts(pdf.read()) == [SENTENCE] * 3


@pytest.mark.parametrize(
    ("start", "rest", "elsewhere", "joined"),
    [
        ("sta-", "tion", "", "station"),
        ("well-", "known", "", "well-known"),
        ("self-", "ish", "", "selfish"),
        ("co-", "op", "co-op", "co-op"),
        ("sea-", "green", "sea green", "sea-green"),
        ("sea-", "son", "sea son season", "season"),
        ("Anglo-", "Saxon", "", "Anglo-Saxon"),
        ("STA-", "TION", "", "STATION"),
        ("mother-in-", "law", "", "mother-in-law"),
        ("pre-", "and post-war", "", "pre- and post-war"),
        ("1914-", "1918", "", "1914-1918"),
        ("one -", "two", "", "one - two"),
    ],
)
def test_only_a_hyphen_that_breaks_a_word_is_removed(pdf, start, rest, elsewhere, joined):
    pdf.write(200, f"We spoke for hours about that {start}", f"{rest} there.")
    pdf.write(300, f"Yes {elsewhere}.")
    assert texts(pdf.read())[0] == f"We spoke for hours about that {joined} there."


def test_ligatures_accents_and_a_drop_cap_are_parts_of_their_words(pdf):
    registerFont(TTFont("Vera", "Vera.ttf"))  # comes with ReportLab
    pdf.write(212, "T", size=28, font="Vera")
    pdf.write(
        200,
        "he \ufb01rst \ufb02ight to Z\u00a8urich was late,",
        "but we waited.",
        x=79,
        font="Vera",
    )
    assert texts(pdf.read()) == ["The first flight to Zürich was late, but we waited."]


def test_an_indent_a_gap_or_a_short_line_ends_a_paragraph_but_a_full_stop_does_not(pdf):
    full = "Nobody on the platform said a word now."
    pdf.write(200, *PROSE, full)
    pdf.write(236, "Then Ann turned to the porter, and", x=80)
    pdf.write(248, "asked.", full)
    pdf.write(290, full, "\u2022 Tea", "\u2022 Milk")
    assert texts(pdf.read()) == [
        f"{SENTENCE} {full}",
        "Then Ann turned to the porter, and asked.",
        full,
        full,
        "Tea",
        "Milk",
    ]


@pytest.mark.parametrize("order", ["by column", "by row", "right first"])
def test_two_columns_are_read_in_order_however_they_were_drawn(pdf, order):
    lines = [
        f"and so the {name} went along the road"
        for name in ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "owl", "pig"]
    ]
    drawn = {"by column": range(10), "right first": [*range(5, 10), *range(5)]}
    for index in drawn.get(order, sorted(range(10), key=lambda index: index % 5)):
        pdf.write(200 + 12 * (index % 5), lines[index], x=60 + 230 * (index // 5))
    pdf.write(170, "A title that spans both of the columns", size=16)
    assert texts(pdf.read()) == ["A title that spans both of the columns", " ".join(lines)]


def test_a_table_is_read_by_rows(pdf):
    pdf.write(200, *PROSE)
    for y, row in ((240, ("Ann", "31")), (252, ("Bo", "4"))):
        pdf.write(y, row[0])
        pdf.write(y, row[1], x=200)
    assert texts(pdf.read()) == [SENTENCE, "Ann, 31", "Bo, 4"]


def test_a_footnote_is_taken_out_of_its_sentence_even_if_it_runs_on(pdf):
    pdf.write(600, *PROSE, "In 1850^1^ the tank held 10^3^ litres, and it")
    pdf.write(700, "^1^ Or a year", "later, as", size=8)
    pdf.turn()
    pdf.write(200, "never leaked.")
    pdf.write(700, "some say.", size=8)
    document = pdf.read()
    assert texts(document) == [f"{SENTENCE} In 1850 the tank held 10³ litres, and it never leaked."]
    assert skipped(document) == [
        ("note mark", "1"),
        ("footnote", "1 Or a year later, as"),
        ("footnote", "some say."),
    ]


def test_small_print_without_a_mark_is_spoken(pdf):
    pdf.write(600, *PROSE)
    pdf.write(640, "12 men were left behind.", size=8)
    assert texts(pdf.read()) == [SENTENCE, "12 men were left behind."]


def test_contents_line_numbers_watermarks_and_comments_are_listed(pdf):
    pdf.write(200, "Contents", "Ebb . . . . . . 1", "Flow ......... 12")
    pdf.canvas.textAnnotation("Check this")
    pdf.turn()
    pdf.write(200, *"123456", x=30)
    pdf.write(200, *PROSE * 3)
    pdf.canvas.rotate(45)
    pdf.write(700, "DRAFT", x=300, size=60)
    document = pdf.read()
    assert texts(document) == [" ".join(PROSE * 3)]
    assert skipped(document) == [
        ("comment", "Check this"),
        ("table of contents", "Contents Ebb 1 Flow 12"),
        ("rotated text", "DRAFT"),
        ("line numbers", "1 2 3 4 5 6"),
    ]


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_page_on_its_side_is_read(pdf, degrees):
    pdf.canvas.translate(300, 400)
    pdf.canvas.rotate(degrees)
    pdf.write(800, *PROSE, x=-100)
    assert texts(pdf.read()) == [SENTENCE]


@pytest.mark.parametrize("is_vertical", [False, True])
def test_japanese_gets_no_spaces(pdf, is_vertical):
    font = "HeiseiMin-W3"
    registerFont(UnicodeCIDFont(font))
    lines = ["今日は朝から雨が降っていたので電", "車で会社へ行くことにしたのですが", "遅れました。"]
    pdf.write(760, "Page 12")
    for row, line in enumerate(lines):
        if is_vertical:
            for place, character in enumerate(line):  # the space gives a missing font a width
                pdf.write(200 + 10 * place, f"{character} ", x=400 - 16 * row, font=font)
        else:
            pdf.write(200 + 16 * row, line, font=font)
    assert texts(pdf.read()) == ["".join(lines)]


def test_a_column_whose_font_may_be_missing_is_spoken_or_listed(pdf):
    registerFont(UnicodeCIDFont("HeiseiKakuGo-W5", isVertical=True))
    pdf.write(200, *PROSE)
    pdf.turn()
    pdf.write(200, "会社へ行く", font="HeiseiKakuGo-W5")
    document = pdf.read()
    assert "会社へ行く" in document.text or "font is missing" in str(document.skipped)


def test_a_headings_roman_numeral_is_spelled(pdf):
    pdf.write(200, "Chapter XIV", *PROSE)
    assert chapters(pdf.read()) == [("Chapter XIV", "Chapter fourteen")]


def test_a_raised_numerator_is_no_power(pdf):
    pdf.write(300, "Add 1^1^/2 cups to 10^2^ grams.")
    assert texts(pdf.read()) == ["Add 1 1/2 cups to 10² grams."]
