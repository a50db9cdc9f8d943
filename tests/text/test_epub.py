"""EPUBs as publishers and converters really pack them."""

import io
from unicodedata import normalize

import pytest
from PIL import Image

from tests.books.epubs import files_of, picture, write_epub
from voxcpm2_talker import Book


def read(tmp_path, files):
    return Book.read(write_epub(tmp_path / "a.epub", files))


def rows(book):
    return [(each.chapter, each.text) for each in book.preview()]


def edited(files, old, new):
    assert old in files["OPS/book.opf"]
    return files | {"OPS/book.opf": files["OPS/book.opf"].replace(old, new)}


def test_an_entry_that_points_at_a_picture_opens_the_text_after_it(tmp_path):
    pages = {"a.xhtml": '<img alt="A train"/>', "b.xhtml": '<p>One.</p><img id="bus"/>'}
    pages |= {"c.xhtml": "<p>Two.</p>", "d.xhtml": "<nav>Menu</nav>", "e.xhtml": "<p>Three.</p>"}
    contents = {"a.xhtml": "Train", "b.xhtml#bus": "Bus", "d.xhtml": "Menu"}
    book = read(tmp_path, files_of(pages, contents))
    assert rows(book) == [("Train", "One."), ("Bus", "Two."), ("Bus", "Three.")]


def test_a_part_outside_the_reading_order_is_skipped(tmp_path):
    files = files_of({"a.xhtml": "<p>Answers.</p>", "b.xhtml": "<p>Go.</p>"}, {})
    book = read(tmp_path, edited(files, 'idref="p1"', 'idref="p1" linear="no"'))
    assert [text for _, text in rows(book)] == ["Go."]
    assert book.skipped[-1] == "outside the reading order: Answers."


def test_a_part_that_is_svg_is_spoken(tmp_path):
    files = files_of({"a.svg": ""}, {}) | {"OPS/a.svg": "<svg><text>Go.</text></svg>"}
    book = read(tmp_path, edited(files, '"a.svg"', '"a.svg" media-type="image/svg+xml"'))
    assert [text for _, text in rows(book)] == ["Go."]


def test_a_long_part_is_spoken_whatever_the_guide_calls_it(tmp_path):
    files = files_of({}, {}, 2) | {"OPS/front.xhtml": "<p>The train is here.</p>" * 300}
    assert len(rows(read(tmp_path, files))) == 300


def test_a_part_may_declare_its_encoding(tmp_path):
    page = '<?xml version="1.0" encoding="iso-8859-1"?><p>Café.</p>'.encode("cp1252")
    book = read(tmp_path, files_of({"a.xhtml": ""}, {}) | {"OPS/a.xhtml": page})
    assert [text for _, text in rows(book)] == ["Café."]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_file_name_is_utf_8_even_without_the_archives_flag(tmp_path, form):
    name = normalize(form, "章é").encode()
    files = files_of({"章é.xhtml": "<p>Go.</p>"}, {})
    files[f"OPS/{'Q' * len(name)}.xhtml"] = files.pop("OPS/章é.xhtml")
    path = write_epub(tmp_path / "a.epub", files)
    path.write_bytes(path.read_bytes().replace(b"Q" * len(name), name))
    assert [text for _, text in rows(Book.read(path))] == ["Go."]


@pytest.mark.parametrize("kind", ["WEBP", "GIF", "BMP"])
def test_a_cover_is_converted_to_jpeg(tmp_path, kind):
    book = read(tmp_path, files_of({"a.xhtml": "Go."}, {}) | {"OPS/art.jpg": picture(kind)})
    cover = Image.open(io.BytesIO(book.cover))
    assert (cover.format, cover.size) == ("JPEG", (32, 48))
    assert cover.getpixel((9, 9)) == pytest.approx((0, 0, 128), abs=8)


@pytest.mark.parametrize("data", [b"<svg/>", b"RIFF, but no picture", b"GIF89a"])
def test_a_cover_that_cannot_be_converted_is_listed(tmp_path, data):
    book = read(tmp_path, files_of({"a.xhtml": "Go."}, {}) | {"OPS/art.jpg": data})
    assert book.cover is None
    assert book.skipped[0].endswith("cannot be converted: OPS/art.jpg")
