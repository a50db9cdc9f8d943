"""What is read of a document, by `--dry-run`."""

import json

import pytest

from tests.books.epubs import files_of, picture, write_epub
from voxcpm2_talker import Book, RequestError
from voxcpm2_talker.cli import main
from voxcpm2_talker.text.documents import epub

PAGES = {
    "one.xhtml": """<h2>I</h2>
        <p>It was <i>l</i>ate.<a epub:type="noteref" href="n.xhtml#a">1</a>
        See <a href="https://example.com">the&nbsp;map</a>.</p><script/><p>We&#8217;re off.</p>""",
    "two and three.xhtml": """<p><a id="x"/>Morn&shy;ing came.<span epub:type="pagebreak">7
        </span></p><hr/><p>Noon<sup><a href="#n">2</a></sup> too.</p>
        <div id="end"><p>The end.</p></div>""",
}
CONTENTS = {
    "one.xhtml": "Night",
    "two%20and%20three.xhtml": "Day",
    "two%20and%20three.xhtml#end": "After",
}


def rows(book, **options):
    return [(each.chapter, each.text, each.pause) for each in book.preview(**options)]


def saved(tmp_path, name, content, encoding="utf-8"):
    (path := tmp_path / name).write_bytes(content.encode(encoding))
    return path


@pytest.mark.parametrize("version", [2, 3])
def test_an_epub_has_the_chapters_of_its_contents_and_only_its_prose(tmp_path, version):
    book = Book.read(write_epub(tmp_path / "a.EPUB", files_of(PAGES, CONTENTS, version)))
    assert (book.title, book.author, book.cover) == ("The Last Train", "Anonymous", picture())
    front = "front matter" if version == 3 else "copyright page"
    assert f"{front}: All rights reserved." in book.skipped
    assert rows(book) == [
        ("Night", "I.", 1.2),
        ("Night", "It was late. See the map.", 0.5),
        ("Night", "We\u2019re off.", 1.2),
        ("Day", "Morning came.", 1.2),
        ("Day", "Noon too.", 1.2),
        ("After", "The end.", 0.5),
    ]


LOCK = '<encryption><CipherReference URI="OPS/{}"/></encryption>'


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"META-INF/encryption.xml": LOCK.format("one.xhtml")}, "protected by DRM"),
        ({"META-INF/rights.xml": "<rights/>"}, "protected by DRM"),
        ({"OPS/one.xhtml": None}, "broken EPUB: it has no 'OPS/one.xhtml'"),
        ({"META-INF/container.xml": None}, "broken EPUB"),
        ({"OPS/book.opf": "no package"}, "broken EPUB"),
        ({"OPS/one.xhtml": "<p>Café.</p>".encode("cp1252")}, "one.xhtml.*--encoding"),
    ],
)
def test_an_epub_that_cannot_be_read_whole_is_refused(tmp_path, change, cause):
    files = {n: f for n, f in (files_of(PAGES, CONTENTS) | change).items() if f is not None}
    with pytest.raises(RequestError, match=cause):
        Book.read(write_epub(tmp_path / "a.epub", files))


def test_half_a_download_is_a_broken_epub(tmp_path):
    path = write_epub(tmp_path / "a.epub", files_of(PAGES, CONTENTS))
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(RequestError, match="broken EPUB"):
        Book.read(path)


def test_an_obfuscated_font_is_no_protection(tmp_path):
    files = files_of(PAGES, CONTENTS) | {"META-INF/encryption.xml": LOCK.format("a.otf")}
    assert len(rows(Book.read(write_epub(tmp_path / "a.epub", files)))) == 6


def test_an_epub_past_the_limit_is_refused_before_a_part_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(epub, "read_html", None)
    pages = PAGES | {"big.xhtml": " " * epub.MAX_UNPACKED_BYTES}
    with pytest.raises(RequestError, match="more than the limit of 32 MB"):
        Book.read(write_epub(tmp_path / "a.epub", files_of(pages, CONTENTS)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", "# Chapter 1\n\nGo *on*.\n\n***\n\nStop.\n\n# Chapter 2\nThe\nend."),
        (
            "a.html",
            "<nav>Home</nav><h1>Chapter 1</h1><p>Go <b>on</b>.<hr><p>Stop.<!-- no -->"
            "<style>p {}</style><h1>Chapter 2</h1>The<br>end.<p hidden>No.",
        ),
        ("a.txt", "Chapter 1\n\nGo on.\n* * *\nStop.\n\nChapter 2\n\nThe\nend."),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_headings_make_chapters(tmp_path, name, content, encoding, newline):
    book = Book.read(saved(tmp_path, name, content.replace("\n", newline), encoding))
    assert rows(book, output="a.m4b", paragraph_pause=0.25) == [
        ("Chapter 1", "Chapter 1.", 1.2),
        ("Chapter 1", "Go on.", 1.2),
        ("Chapter 1", "Stop.", 1.2),
        ("Chapter 2", "Chapter 2.", 1.2),
        ("Chapter 2", "The end.", 0.25),
    ]


def test_tables_and_lists_keep_every_word(tmp_path):
    page = "<table><tr><th>Gate<th>Time<tr><td>4<td>ten</table><ol start=3><li>Go<li>Stop</ol>"
    texts = [text for _, text, _ in rows(Book.read(saved(tmp_path, "a.htm", page)))]
    assert texts == ["Gate, Time.", "4, ten.", "3. Go.", "4. Stop."]


def test_brackets_that_open_a_page_are_spoken(tmp_path):
    (first,) = Book.read(saved(tmp_path, "a.html", "<p>(Enter a guard.) Halt.")).preview()
    assert first.spoken == "Enter a guard. Halt."


def test_plain_text_has_no_pauses_unless_they_are_asked_for():
    book = Book("One.\n\nTwo.")
    assert rows(book, output="a.wav") == [(None, "One.\n\nTwo.", 0)]
    assert rows(book, paragraph_pause=2) == [(None, "One.", 2), (None, "Two.", 2)]


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html"])
def test_voices_and_breaks_direct_every_format(tmp_path, name):
    text = 'She said <voice name="Ann">go <break time="2s"/> now</voice> and left.'
    found = Book.read(saved(tmp_path, name, text)).preview(voice="alloy", paragraph_pause=0)
    assert [(each.voice, each.spoken, each.pause) for each in found] == [
        ("alloy", "She said", 0),
        ("Ann", "go", 2),
        ("Ann", "now", 0),
        ("alloy", "and left.", 0),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<voice name="a">One.', "has no </voice>"),
        ("One.</voice>", "has no <voice"),
        ('<voice nam="a">One.</voice>', "a voice is named as in"),
    ],
)
def test_a_broken_voice_tag_is_named(text, cause):
    with pytest.raises(RequestError, match=cause):
        Book(text).preview()


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text", ["Привет, мир.", "Привет", "我们坐火车去北京。", "一个人", "Hello."]
)
def test_utf_16_without_its_mark_is_read_or_refused_by_name(tmp_path, text, encoding):
    path = saved(tmp_path, "a.txt", text, encoding)
    try:
        assert rows(Book.read(path))[0][1] == text
    except RequestError as error:
        assert "--encoding" in str(error)
    assert rows(Book.read(path, encoding=encoding))[0][1] == text


def test_a_dry_run_prints_a_line_for_each_segment_and_needs_no_model(tmp_path, capsys):
    text = saved(tmp_path, "a.md", "# Café\n\nZoë has 12 cats.", "cp1252")
    lexicon = saved(tmp_path, "words.txt", "Zoë = zo ee")
    flags = [f"--file={text}", "--encoding=cp1252", f"--lexicon={lexicon}", "--normalize"]
    assert main(["say", "--dry-run", "--language=en", "--instructions=calm", *flags]) == 0
    same = {"chapter": "Café", "voice": "default"}
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        same | {"index": 1, "text": "Café.", "spoken": "(calm)Café.", "pause": 1.2},
        same
        | {"index": 2, "text": "Zoë has 12 cats.", "pause": 0.5}
        | {"spoken": "(calm)zo ee has twelve cats."},
    ]
    assert set(tmp_path.iterdir()) == {text, lexicon}


@pytest.mark.parametrize("markdown", [False, True])
def test_a_book_past_the_limit_is_refused_typed_or_saved(tmp_path, monkeypatch, markdown):
    monkeypatch.setattr("voxcpm2_talker.inputs.request.MAX_TEXT_CHARACTERS", 20)
    text = "One word too many for it."
    assert rows(Book(text[:12], markdown=markdown))
    with pytest.raises(RequestError, match="the limit is 20"):
        Book(text, markdown=markdown)
    with pytest.raises(RequestError, match="the limit is 20"):
        Book.read(saved(tmp_path, "a.txt", text, "utf-8"), markdown=markdown)
