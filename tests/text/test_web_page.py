"""Of a saved web page, the main text is spoken. An HTML book loses nothing."""

import pytest

from voxcpm2_talker import Book, RequestError

PROSE = [
    f"On day {day} the night train left the small station late, and the people who had waited "
    f"for {day + 1} hours on the cold platform were glad to find their seats."
    for day in range(1, 6)
]
ARTICLE = "".join(f"<p>{each}</p>" for each in PROSE)
MENU = "".join(f'<li><a href="/{each}">{each}</a></li>' for each in ("News", "Sport", "Weather"))


def read(tmp_path, page, encoding="utf-8"):
    (path := tmp_path / "a.html").write_bytes(page.encode(encoding))
    book = Book.read(path)
    return [each.text for each in book.preview(segment_chars=0)], book.skipped


def test_a_sites_header_and_footer_are_skipped(tmp_path):
    page = '<header><a href="/">Home</a> <button>Sign in</button></header><main><article><header>'
    page += "<h1>Late</h1></header><p>It is late.</p></article></main><footer>Terms.</footer>"
    assert read(tmp_path, page) == (
        ["Late.", "It is late."],
        ("site header: Home Sign in", "site footer: Terms."),
    )


def test_the_main_text_is_found_without_any_label(tmp_path):
    page = f'<body><div><ul>{MENU}</ul></div><div class="post-content"><h1>Late</h1>{ARTICLE}</div>'
    page += '<div class="footer"><p>We use cookies.</p></div></body>'
    assert read(tmp_path, page) == (
        ["Late.", *PROSE],
        ("outside the main text: News Sport Weather", "outside the main text: We use cookies."),
    )


def test_a_book_without_a_menu_loses_nothing(tmp_path):
    page = (
        f'<header><h1>Trains</h1><p>By Ann.</p></header><div class="sidebar">Aside.</div>{ARTICLE}'
    )
    page += f"<ul>{MENU}</ul><p>Press <button>Go</button>.</p><footer>The end.</footer>"
    want = ["Trains.", "By Ann.", "Aside.", *PROSE, "News.", "Sport.", "Weather."]
    assert read(tmp_path, page) == ([*want, "Press Go.", "The end."], ())


@pytest.mark.parametrize(
    ("declaration", "encoding", "text"),
    [
        ('<meta charset="iso-8859-1">', "cp1252", "\u201cCafé.\u201d"),
        ('<meta http-equiv="Content-Type" content="text/html; charset=gb2312">', "gbk", "镕车。"),
        ('<?xml version="1.0" encoding="windows-1251"?>', "cp1251", "Поезд."),
        ('<meta charset="iso-8859-1">', "utf-8", "Café."),
        ('<meta charset="utf-8">', "utf-16", "Café."),
    ],
)
def test_a_page_may_declare_its_encoding(tmp_path, declaration, encoding, text):
    assert read(tmp_path, f"{declaration}<p>{text}</p>", encoding) == ([text], ())


@pytest.mark.parametrize("declaration", ["", '<meta charset="utf-8">'])
def test_a_page_in_an_undeclared_encoding_is_refused(tmp_path, declaration):
    with pytest.raises(RequestError, match="--encoding"):
        read(tmp_path, f"{declaration}<p>Café.</p>", "cp1252")
