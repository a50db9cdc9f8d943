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


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        ('<div class="toc"><h2>Contents</h2><p>1. <a href="#a">Night</a></p></div>', "toc"),
        ('<section epub:type="titlepage">By Ann</section>', "titlepage"),
        ('<section class="pg-boilerplate">The licence</section>', "pg-boilerplate"),
    ],
)
def test_a_part_that_is_no_prose_is_skipped_and_listed(book_of, part, reason):
    book = book_of(f"<body>{part}<p>Go.</p></body>")
    assert spoken(book) == "Go."
    assert reason in book.skipped[-1]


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
