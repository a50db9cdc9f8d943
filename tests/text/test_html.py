"""The prose of a page is spoken, whatever its classes and wherever the parser puts it."""

import pytest

from tests.books.epubs import files_of, write_epub
from voxcpm2_talker import Book


@pytest.fixture(params=["html", "epub"])
def book_of(request, tmp_path):
    def read(page):
        path = tmp_path / f"a.{request.param}"
        if request.param == "html":
            path.write_text(page)
        else:
            write_epub(path, files_of({"a.xhtml": ""}, {}) | {"OPS/a.xhtml": page})
        return Book.read(path)

    return read


def spoken(book):
    return " ".join(each.spoken for each in book.preview())


@pytest.mark.parametrize(
    "name",
    ["pagebreak", "pagenum", "toc", "navigation", "titlepage", "cover", "frontmatter", "noteref"],
)
def test_a_class_does_not_hide_prose(book_of, name):
    page = f'<body class="{name}"><h1 class="{name}">4</h1><p class="a {name}">It was '
    page += f'<span class="{name}">late</span>, <a href="#b">Ann</a>.</p></body>'
    assert spoken(book_of(page)) == "4. It was late, Ann."


@pytest.mark.parametrize(
    "mark",
    [
        '<span class="pagenum"><a id="p">[Pg 12]</a></span>',
        '<span class="pagenum">[xiv]</span>',
        '<span class="pagebreak">12</span>',
        '<a class="headerlink" href="#a">¶</a>',
        '<a class="fnanchor" href="n.html">3</a>',
        '<span role="doc-pagebreak">Page twelve</span>',
    ],
)
def test_a_page_number_or_a_notes_mark_is_not_spoken(book_of, mark):
    assert spoken(book_of(f"<p>It was{mark} late.</p>")) == "It was late."


LINKS = '<tr><td><a href="#a">I.</a><td>Night<td>3<tr><td><a href="#b">II.</a><td>Day<td>9'


@pytest.mark.parametrize(
    ("part", "skipped"),
    [
        ('<div class="toc"><p>1. <a href="#a">Night</a></p></div>', "table of contents: 1. Night"),
        (
            f"<h2>Contents</h2><table><tr><td>Page{LINKS}</table>",
            "table of contents: Contents Page I., Night, 3 II., Day, 9",
        ),
        ('<section epub:type="titlepage">By Ann</section>', "title page: By Ann"),
        ('<div class="pg-boilerplate">Terms</div>', "Project Gutenberg licence: Terms"),
        (
            "<pre>Terms\n*** START OF THIS PROJECT GUTENBERG EBOOK A ***</pre>",
            "Project Gutenberg licence: Terms *** START OF THIS PROJECT GUTENBERG EBOOK A ***",
        ),
        ('<aside epub:type="footnote"><p>1. See</p><p>it.</p></aside>', "note: 1. See it."),
        ('<div class="footnote"><a href="#m">[1]</a> See it.</div>', "note: [1] See it."),
        ('<p style="color: red; DISPLAY : none">Draft</p>', "hidden text: Draft"),
        ('<span class="lnum">5</span>', "line number: 5"),
        ('<img src="a.png" alt="A station">', "picture: A station"),
        ("<!-- Not yet -->", "comment: Not yet"),
        ("<nav>Home<script>go()</script></nav>", "navigation: Home"),
    ],
)
def test_a_part_that_is_no_prose_is_skipped_and_listed(book_of, part, skipped):
    book = book_of(f"<body>{part}<p>Go.</p></body>")
    assert spoken(book) == "Go."
    assert book.skipped[-1] == skipped


@pytest.mark.parametrize(
    ("page", "want"),
    [
        ("<p>One <![CDATA[two > 1 & <b> [3]]]> four.</p>", "One two > 1 & <b> [3] four."),
        ("<p>One <![CDATA[two.</p><p><![CDATA[Three.]]></p>", "One two. Three."),
        ("<script>//<![CDATA[\ngo();\n//]]></script><p>One.</p>", "One."),
        ("<html><body>One.</body>Two.</html>Three.<p>Four.</p>", "One. Two. Three. Four."),
        ("<html><p>One.</html><html><title>No</title><p>Two.</html>Three.", "One. Two. Three."),
        ("<!doctype html><title>No</title><main><h1>One</h1><p>Two.</main>", "One. Two."),
        ("<head><meta charset=utf-8><style>a{}</style><article>One.</article><p>Two.", "One. Two."),
        ("<title>No</title><my-card>One.</my-card>", "One."),
    ],
)
def test_text_is_spoken_wherever_it_stands(book_of, page, want):
    assert spoken(book_of(page)) == want


@pytest.mark.parametrize(
    ("page", "want"),
    [
        ("<html><head><title>No</head><body><p>One.</p>", "One."),
        ("<html><head><title>No</head><body><p>One.</p><svg><title>No</title></svg>", "One."),
        ("<head><style>a {}</head><p>One.</p>", "One."),
        ("<p>One <title>two.</p><p>Three.</p>", "One two. Three."),
        ("<p>One <!-- two.</p><p>Three.</p>", "One two. Three."),
        ("<p>One <textarea>two.</p><p>Three <plaintext>four.</p>", "One two. Three four."),
        ("<p>If a<b then stop.</p><p>Go.</p>", "If a<b then stop. Go."),
        ('<p>One <a href="a>two</a>.</p><p><a href="b">Three</a>.</p>', "One two. Three."),
        ('<p title="a <!-- b">One.</p><!--><p>Two.</p><!-- no -->', "One. Two."),
        ('<script>write("<script><!--")</script><p>One.</p>', "One."),
        ('<body style="display: none"><main aria-hidden="true">One.</main>', "One."),
    ],
)
def test_a_mistake_in_the_markup_hides_nothing(book_of, page, want):
    assert spoken(book_of(page)) == want


POWER = "<msup><mn>10</mn><mn>3</mn></msup>"
FRACTION = "<mfrac><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow><mn>2</mn></mfrac>"


@pytest.mark.parametrize(
    ("html", "want"),
    [
        ("It holds 10<sup>3</sup> ml.", "It holds 10^3 ml."),
        ("So 2<sup>n</sup>, 10<sup>-3</sup> and 3 km<sup>2</sup>.", "So 2^n, 10^-3 and 3 km²."),
        (
            "In 1850.<sup>3</sup> Then it<sup>4, 5</sup> shut<sup>[a]</sup>.",
            "In 1850. Then it shut.",
        ),
        ("The 1<sup>st</sup>, M<sup>me</sup> and H<sub>2</sub>O.", "The 1st, Mme and H2O."),
        ("Take 3<sup>1</sup>/<sub>2</sub> of 101<sub>2</sub>.", "Take 3 1/2 of 101 2."),
        (f"So <math>{POWER}<mo>=</mo>{FRACTION}</math>.", "So 10 ^ 3 = (a + 1) / 2."),
        ("So <m:math><m:msqrt><m:mn>2</m:mn></m:msqrt></m:math>.", "So √(2)."),
        ('<ruby>駅<rt>えき</rt></ruby>で<ruby><img alt=""/><rt>しか</rt></ruby>る', "駅でしかる"),
        ('<div><img alt="T"/></div><div>HE train.</div>', "THE train."),
        ('<div class="dropcap">I</div><p>WAS late.</p>', "I WAS late."),
        ("<svg><desc>No</desc><text>The bus</text><text>is late.</text></svg>", "The bus is late."),
        ('<div role="doc-cover">No<p role="doc-dedication">For Ann.</p>No</div>', "For Ann."),
        ("<table><tr><td><td>a<td><td> <td>b<td></table>", "a, b."),
        ('<p class="footnote">One.</p><h2>Contents</h2><p>Two.</p>', "One. Contents. Two."),
    ],
)
def test_what_print_shows_by_position_is_said_in_order(book_of, html, want):
    assert spoken(book_of(html)) == want


def test_a_note_does_not_break_its_sentence(book_of):
    note = '<aside epub:type="footnote">See it.</aside>'
    book = book_of(f"<p>It left and</p>{note}<p>went</p>{note}<p>north.</p>{note}<p>Go.</p>")
    assert [each.text for each in book.preview()] == ["It left and went north.", "Go."]


@pytest.mark.parametrize(
    ("headings", "want"),
    [
        (["Chapter XIV", "PART I. Night"], "Chapter fourteen. PART ONE. Night."),
        (["Kapitel IX", "I", "II. Day"], "Kapitel 9. 1. 2. Day."),
        (["I", "C", "Part C", "I Am", "X-rays", "Henry V"], "I. C. Part C. I Am. X-rays. Henry V."),
    ],
)
def test_a_headings_roman_numeral_is_said_as_a_number(book_of, headings, want):
    book = book_of("".join(f"<h2>{each}</h2>" for each in headings))
    assert spoken(book) == want
    assert [each.chapter for each in book.preview()] == headings


def test_what_an_unclosed_script_swallows_is_listed(book_of):
    book = book_of('<p>One.</p><script src="a.js"><p>Two.</p><script>go()</script><p>Six.</p>')
    assert spoken(book) == "One. Six." and "unclosed script: Two." in book.skipped


def test_a_button_does_not_run_into_the_next_word(book_of):
    assert spoken(book_of("<p>Press <button>Go</button>now.</p>")) == "Press Go now."


def test_ssml_elements_work_and_quoted_ones_are_words(book_of):
    page = """<p><sub alias='a "big" web'>WWW</sub> H<sub>2</sub>O <code>&lt;voice&gt;</code>
    <prosody rate="slow">gate <say-as interpret-as="digits">12</say-as></prosody></p>"""
    found = book_of(page).preview(language="en")
    assert [each.spoken for each in found] == ["a 'big' web H2O voice", "gate one two"]
