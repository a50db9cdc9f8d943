"""The work on a text grows in proportion to its length, or the text is refused at a limit."""

import sys
import threading
import time
import tracemalloc
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import count

import pytest

from tests.books.epubs import files_of, write_epub
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text import layout, pacing, tags
from voxcpm2_talker.text.cutting import cut
from voxcpm2_talker.text.documents.epub import read_epub
from voxcpm2_talker.text.documents.html import read_html
from voxcpm2_talker.text.documents.markdown.reader import read_markdown
from voxcpm2_talker.text.documents.markdown.stream import MarkdownStream
from voxcpm2_talker.text.documents.plain import plain_document

CHINESE = "我们先去车站然后坐火车去北京"


def work_of(function, argument):
    """Returns the lines of Python that the call runs, and the bytes that it allocates in all."""
    lines = allocated = held = 0

    def trace(frame, event, _):
        nonlocal lines, allocated, held
        now, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        lines += 1
        allocated += max(0, peak - held)
        held = now
        return trace

    previous = sys.gettrace()
    tracemalloc.start()
    sys.settrace(trace)
    try:
        with suppress(RequestError):
            function(argument)
    finally:
        sys.settrace(previous)
        tracemalloc.stop()
    return lines, allocated


def assert_linear(function, small, large):
    """Compares the work on two inputs, of which `large` is four times `small`."""
    with suppress(RequestError):
        function(small)  # loads what is loaded only once
    for less, more in zip(work_of(function, small), work_of(function, large), strict=True):
        assert more < 5.5 * less


def padded_table(size):
    return "|a" * size + "\n" + "|-" * size + "\n" + "b\n" * size


def cut_at_breaks(text):
    return [cut(part) for part in tags.split_at_breaks(text) if isinstance(part, str)]


@pytest.mark.parametrize(
    ("function", "make", "size"),
    [
        pytest.param(read_markdown, padded_table, 40, id="padded table"),
        pytest.param(read_markdown, lambda n: "> # a\nb\n" * n, 50, id="quotes"),
        pytest.param(read_html, lambda n: "<tr>" + f"<td>{'a' * 50}" * n, 200, id="row"),
        pytest.param(read_html, lambda n: "<tr>" + f"<td>{' ' * 50}" * n, 200, id="blank row"),
        pytest.param(
            read_html, lambda n: '<div class="toc">' * n + "<b>1</b>" * n + "a", 40, id="marks"
        ),
        pytest.param(read_html, lambda n: "<p>a<title><!--" * n, 100, id="unclosed"),
        pytest.param(read_html, lambda n: '<p>a</p><p role="doc-footnote">b' * n, 100, id="notes"),
        pytest.param(plain_document, lambda n: "Chapter I\n_A_.[1]\n" * n, 50, id="plain"),
        pytest.param(cut_at_breaks, lambda n: 'a<break time="1ms"/>' * n, 200, id="breaks"),
        pytest.param(cut, lambda n: CHINESE * n, 150, id="Chinese"),
    ],
)
def test_work_is_linear(function, make, size):
    assert_linear(function, make(size), make(4 * size))


def test_an_epubs_work_is_linear_in_its_chapters(tmp_path):
    def book(chapters):
        names = [f"{number}.xhtml" for number in range(chapters)]
        files = files_of(dict.fromkeys(names, "<p>Go.</p>"), dict.fromkeys(names, "One"))
        write_epub(tmp_path / f"{chapters}.epub", files)
        return tmp_path / f"{chapters}.epub"

    assert_linear(lambda path: read_epub(path, None), book(150), book(600))


@pytest.mark.parametrize(
    ("function", "text", "cause"),
    [
        (read_markdown, padded_table(1000), "one cell for each character"),
        (MarkdownStream().read, padded_table(1000), "one cell for each character"),
        (read_markdown, f"{padded_table(30)}\n" * 30, "one cell for each character"),
        (read_markdown, "> # a\nb\n" * 500, "no blank line"),
        (read_markdown, ">" * 100 + " Go.", "97 levels"),
        (read_markdown, "- " * 50 + "Go.", "97 levels"),
        (read_html, '<div role="frontmatter">' * 33 + '<p role="preface">Go.', "limit of 32"),
        (read_html, '<span class="pagenum">' * 33 + "Go.", "limit of 32"),
        (read_html, "<p" + ' a=">"' * 10_001 + ">Go.", "10000 attributes"),
        (read_html, '<a "="' * 100, "quotes are not closed"),
    ],
    ids=range(10),
)
def test_a_text_past_a_limit_is_refused(function, text, cause):
    with pytest.raises(RequestError, match=cause):
        function(text)


@pytest.mark.parametrize(
    ("function", "text", "words"),
    [
        (read_markdown, "|a|b|c|\n|-|-|-|\n" + "|Go|||\n|Go on now\n" * 500, 1000),
        (read_markdown, "> > Go\non\n" * 500, 500),
        (read_markdown, ">" * 97 + " Go.", 1),
        (read_html, '<span class="pagenum">' * 32 + "Go.", 1),
        (read_html, '<a href="#a">Go</a> ' * 100, 100),
        (read_html, "<p" + ' a=">"' * 10_000 + ">Go.", 1),
    ],
    ids=range(6),
)
def test_a_text_within_the_limits_keeps_its_words(function, text, words):
    assert function(text).text.count("Go") == words


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\u2028"])
def test_a_paragraph_may_span_the_windows_of_lines(newline):
    for shift in range(4):
        text = "b" * shift + f"a{newline}" * 3000 + f"{newline}c"
        assert list(layout.paragraphs(text)) == ["b" * shift + " ".join("a" * 3000), "c"]


class StopsAfter(threading.Event):
    """An event that is set once it has been asked a number of times."""

    def __init__(self, checks):
        super().__init__()
        self.checks = checks

    def is_set(self):
        self.checks -= 1
        return self.checks < 0


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (cut, CHINESE * 2000),
        (cut, "One more. " * 2000),
        (tags.split_at_breaks, "a<break/>" * 100),
        (layout.without_separators, "a\n" * 50_000),
        (read_markdown, "[" * 100),
        (read_markdown, "a\n" * 100),
        (read_html, "<p>a" * 100),
    ],
    ids=range(7),
)
def test_paced_work_stops_midway_and_other_work_does_not(function, text):
    with pacing.paced(StopsAfter(40)), pytest.raises(CancelledError):
        function(text)
    assert function(text)


def test_paced_work_sleeps_for_longer_than_it_runs_unless_it_is_short(monkeypatch):
    milliseconds = count()
    sleeps = []
    monkeypatch.setattr(time, "monotonic", lambda: next(milliseconds) / 1000)
    monkeypatch.setattr(time, "sleep", sleeps.append)
    with pacing.paced(threading.Event()):
        cut("One.")
        assert not sleeps
        cut("One more. " * 2000)
    assert sum(sleeps) > time.monotonic()
