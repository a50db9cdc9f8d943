"""Prose that looks like Markdown's or HTML's markup is spoken, and real markup is not."""

import pytest

from tests.server.echo import calling
from tests.text.test_preparer import read
from tests.text.test_style import joined, spoken_on_vllm_omnis_socket
from voxcpm2_talker import Book, Request, RequestError
from voxcpm2_talker.text.documents.markdown.stream import MarkdownStream
from voxcpm2_talker.text.preparer import TextPreparer
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE

TAGS = "title script style select textarea iframe noscript template svg nav head rt xmp plaintext"
OPENINGS = [f"<{name}>" for name in [*TAGS.split(), "noembed", "SCRIPT"]]
OPENINGS += ['<script src="a">', "<!--", "<?php", "<![CDATA[", "<!ENTITY"]
REST = "\n\n## Next\n\nThe **end** is here."


def spoken_in_file(text):
    return joined(each.spoken for each in Book(text, markdown=True).preview())


def assert_spoken(text, want):
    assert spoken_in_file(text) == want
    # A request may be streamed, so it drops a bracket that may open a link in a later passage.
    assert joined(read(text, markdown=True)) == want.replace("![CDATA[", "CDATA")


@pytest.mark.parametrize("opening", OPENINGS)
@pytest.mark.parametrize("before", ["Use the ", "Use the\n", ""])
def test_an_unclosed_tag_is_spoken_and_so_is_the_rest(before, opening):
    text = f"{before}{opening} tag.{REST}"
    assert_spoken(text, joined([before, opening, "tag. Next. The end is here."]))


@pytest.mark.parametrize("opening", ["<title>", "<script>", "<textarea>", "<!--", '<a href="a>'])
def test_an_unclosed_tag_inside_an_html_block(opening):
    text = f"<div>Use {opening} here.</div>{REST}"
    assert_spoken(text, f"Use {opening} here. Next. The end is here.")


@pytest.mark.parametrize(
    "text",
    [
        "Put it between <script> and </script> tags.",
        "<style> opens it.\n\nIt goes on.\n\nThen </style> ends it.",
        "Write <title>My page</title> first.",
        "The <table> tag, the <pre> tag and <div hidden> are known.\n\nGo on.",
        "<pre> keeps spaces.",
        "If x <a and b> y, stop.",
        "[Anna]: Hello.",
        '[Anna]: Hello.\n[Ben]: "Hi!"\n\n[Anna]: Yes/no? (She smiles.)\n\nThen [Anna] left.',
        "[Anna]:\nWait...what",
        "[安娜]: 你好。",
        "3*4*5",
        "Take 3*4 and 5*6, 2**3 and 4**5.",
        "So a*b*c is (1+2)*(3+4)*-5 or 2*pi*r.",
        "It is x^[a note] here.",
    ],
)
def test_prose_is_spoken_as_written(text):
    assert_spoken(text, joined([text]))


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("One.\n\n<script>\nlet a = 1 < 2;\n\ngo();\n</script>\n\nTwo.", "One. Two."),
        ("<style>p { top: 0 }</style>\nOne.", "One."),
        ("One <script>go()</script> two <!-- no --> three.", "One two three."),
        ("<!-- no\n\n<title> no -->\n\nOne.", "One."),
        ("<nav>\n\n[Home](/)\n\n</nav>\n\nOne.", "One."),
        ('<iframe src="a"/>\n\nOne <svg><title>no</title></svg> two.', "One two."),
        (
            "<details>\n<summary>One.</summary>\n\n<b>Two</b> <br> three.</details>",
            "One. Two three.",
        ),
        ("<ruby>漢<rt>かん</rt></ruby>字", "漢字"),
        ("<script> runs.\n\nOne.\n\n<script>go()</script>", "<script> runs. One."),
        ("Use `<title>` here.\n\n```\n<script>\n```\n\nGo.", "Use <title> here. <script> Go."),
        ('See [a] and [b][c].\n\n[a]: https://a.example "A"\n[c]: setup', "See a and b."),
        ("[a]: ../a\n[b]: b.md#c\n[//]: # (no)\n\nOne.", "One."),
        (
            "**3*4*5** is *3*20*, un*believ*ably, the **1**st.",
            "3*4*5 is 3*20, unbelievably, the 1st.",
        ),
        ("共**3**个", "共3个"),
    ],
)
def test_real_markup_is_not_spoken(text, want):
    assert_spoken(text, want)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "lines",
    [
        "Anna: Hello.\nBen: Good morning.",
        "ANNA: Hello\nBEN: Hi",
        "anna: are you there?\nben: yes",
        "Date: Monday\nAnna: Hello.",
        "note: read this\nIt is not YAML",
        "安娜: 你好",
    ],
)
def test_prose_between_two_rules_at_the_top_is_spoken(lines, newline):
    text = f"---\n{lines}\n---\nThe end.".replace("\n", newline)
    assert spoken_in_file(text) == joined([lines, "The end."])
    assert joined(read(text, markdown=True)).startswith(joined([lines]))
    assert {each.chapter for each in Book(text, markdown=True).preview()} == {None}


@pytest.mark.parametrize(
    ("lines", "title"),
    [
        (
            'title: "Who is there?"\nauthor: Ann Lee Jr.\ntags:\n- a\n\n# more\nx: |\n  y',
            "Who is there?",
        ),
        ("Title: Trains\nAuthor: Ann", "Trains"),
        ("sidebar_position: 2", None),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_front_matter_is_skipped_and_listed(lines, title, newline):
    text = f"---\n{lines}\n---\nThe end.".replace("\n", newline)
    book = Book(text, markdown=True)
    assert (book.title, book.skipped) == (title, (f"front matter: {joined([lines])}",))
    assert_spoken(text, "The end.")


STREAMED = [
    "Use the <title> tag, then <select> one. It ends here.",
    "<script> runs code. A <!-- opens a comment. It ends here.",
    "[Anna]: Hello.\n\n[Ben]: 3*4*5.",
    "---\nAnna: Hello\nBen: Hi.\n---\nIt ends here.",
]


@pytest.mark.parametrize("text", STREAMED)
def test_streamed_to_cartesias_socket(text):
    with calling(extra_params={"markdown": True}) as call:
        for character in text:
            call.write("a", character)
        call.say("a", "")
    assert joined(call.segments("a")) == joined([text.replace("---", "")])


@pytest.mark.parametrize("granularity", ["none", "sentence", "clause"])
@pytest.mark.parametrize("text", STREAMED)
def test_streamed_to_vllm_omnis_socket(text, granularity):
    config = {"split_granularity": granularity, "extra_params": {"markdown": True}}
    engine = spoken_on_vllm_omnis_socket(text, **config)
    assert joined(engine.texts) == joined([text.replace("---", "")])


@pytest.mark.parametrize(
    ("text", "want", "skipped"),
    [
        ("|a|b|\n|-|-|\n|c|d|e|f \\| g|", "a , b. c , d , e , f | g.", []),
        ("> a|b\n> -|-\n> c||e", "a , b. c , e.", []),
        ("|a|b|c|\n|-|-|-|\n|d|\n|||e|\n|f||g|", "a , b , c. d. e. f , g.", []),
        ("Go.[^a] On.\n\n[^a]: Why.", "Go. On.", ["note mark: a", "note: a Why."]),
        ("Go.[^1] On.", "Go. On.", ["note mark: [^1]"]),
        ('![A cat](a.png) [Go](b "Now").', "Go.", ["link title: Now", "picture: A cat"]),
        ('[Go][a].\n\n[a]: b.md "Now"', "Go.", ['link definition: [a]: b.md "Now"']),
        ("Go <!-- not yet --> on.", "Go on.", ["comment: not yet"]),
        ("Call `f[i](x)`.", "Call f[i](x).", []),
        ("<think>\nWhy?\n\n# So\n</think>\n\nGo.", "Go.", ["thinking: Why? # So"]),
        ("Why?\n</think>\n\nGo.", "Go.", ["thinking: Why?"]),
        ("One.\n\n<think>Why?</think>Two.", "One. Two.", ["thinking: Why?"]),
        ("```\n<think>a</think>\n```", "<think>a</think>", []),
        ("Use <think>a</think> here.", "Use <think>a</think> here.", []),
    ],
)
def test_what_a_file_does_not_speak_is_listed(text, want, skipped):
    assert spoken_in_file(text) == want
    assert list(Book(text, markdown=True).skipped) == skipped


THINKING = "<think>\nThe user asks. Is it <b>late</b>?\n\n```\nNo.\n</think>\n\nIt is **ten**. Go."


def test_thinking_is_not_spoken_wherever_a_passage_ends():
    assert joined(read(THINKING, markdown=True)) == "It is ten. Go."
    for end in range(THINKING.index("It is **")):
        stream = MarkdownStream()
        assert joined(map(stream.read, [THINKING[:end], THINKING[end:]])) == "It is ten. Go."


def test_thinking_is_not_spoken_on_cartesias_socket():
    with calling(extra_params={"markdown": True}) as call:
        for character in THINKING:
            call.write("a", character)
        call.say("a", "")
    assert joined(call.segments("a")) == "It is ten. Go."


@pytest.mark.parametrize("granularity", ["none", "sentence", "clause"])
def test_thinking_is_not_spoken_on_vllm_omnis_socket(granularity):
    config = {"split_granularity": granularity, "extra_params": {"markdown": True}}
    assert joined(spoken_on_vllm_omnis_socket(THINKING, **config).texts) == "It is ten. Go."


@pytest.mark.parametrize("dialect", ["ours", "cartesia", "vllm-omni"])
def test_thinking_that_never_ends_is_an_error(dialect):
    preparer = TextPreparer(Request("One.", markdown=True), DEFAULT_SIZE, dialect=dialect)
    assert preparer.prepare("<think>Is it late? It is") == []
    with pytest.raises(RequestError, match="<think> has no </think>"):
        preparer.finish()
