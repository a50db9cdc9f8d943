"""SSML in a whole text, in a stream and in a book."""

import random
from itertools import pairwise

import pytest

from tests.text.test_long_inputs import assert_linear
from voxcpm2_talker import Book, Request, RequestError
from voxcpm2_talker.synthesis.buffering.aggregator import TextAggregator
from voxcpm2_talker.synthesis.buffering.sentence_buffer import SentenceBuffer
from voxcpm2_talker.synthesis.buffering.text_buffer import BufferLevel
from voxcpm2_talker.text.preparer import TextPreparer
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE
from voxcpm2_talker.text.ssml.escaping import literal
from voxcpm2_talker.text.ssml.flat import flattened
from voxcpm2_talker.text.tags import Pause

DOCUMENT = """<?xml version="1.0" encoding="UTF-8"?>
<speak version="1.1" xmlns="http://www.w3.org/2001/10/synthesis"
       xml:lang="en-US">
    <!-- Not this. Nor <break time="1s"/> this, either. -->
    <p><s>Tom &amp; Ann</s><s>Go <emphasis level="strong">now</emphasis>!</s></p>

    <p>
        <voice name="Dr. Who, Jr.">Ask the <sub alias="web. Yes, it">W. W. W.</sub> now.
        <prosody rate="x-slow" pitch="+2st">Wait. Here.</prosody></voice>
        Gate <say-as interpret-as="ordinal">12</say-as><mark name="a. b"/>.
    </p>
</speak>"""
PARTS = [
    "Tom & Ann",
    "Go now!",
    0.5,
    ("Ask the web. Yes, it now.", "Dr. Who, Jr.", 1),
    ("Wait. Here.", "Dr. Who, Jr.", 0.5),
    "Gate twelfth.",
]


def read(*passages, dialect="ours", **options):
    """Returns each pause's seconds and each segment's input, with any voice or rate."""
    request = Request("One.", **options)
    preparer = TextPreparer(request, DEFAULT_SIZE, dialect=dialect)
    parts = [part for passage in passages for part in preparer.prepare(passage)]
    return [shown(part, request) for part in parts + preparer.finish()]


def shown(part, request):
    if isinstance(part, Pause):
        return part.seconds
    text = part.spoken(request)
    return (text, part.voice, part.rate) if part.voice or part.rate != 1 else text


@pytest.mark.parametrize("markdown", [False, True])
def test_a_whole_document(markdown):
    assert read(DOCUMENT, markdown=markdown) == PARTS


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("<speak>(calm)One<break/>two</speak>", ["(calm)One", 0.5, "(calm)two"]),
        ('<p>One.</p><break time="2s"/><p>Two.</p>', ["One.", 2, "Two."]),
        ('<phoneme alphabet="ipa" ph="a">One</phoneme><w role="x">two</w>', ["One two"]),
        ('<audio src="https://a.example/b.mp3?c=d"><desc>Bell</desc></audio>.', ["Bell."]),
        ('<amazon:effect name="x">A</amazon:effect> <mstts:silence value="1s"/>b', ["A b"]),
        ("我<emphasis>很</emphasis>好", ["我很好"]),
        ("<speak>a &lt;break/&gt; &#233; &amp;lt; AT&T</speak>", ["a <break/> é &lt; AT&T"]),
        ("<speak><![CDATA[a <s> b]]> <token>c</token></speak>", ["a <s> b c"]),
        ("<SUB ALIAS=\u201cthe dogs bowl\u201d>x</SUB> H<sub>2</sub>", ["the dogs bowl H 2"]),
        ('<voice gender="female">One.</voice>', ["One."]),
        ('<say-as interpret-as="characters">ab-1 c</say-as>.', ["A B dash one, C."]),
        ('<say-as interpret-as="number">20</say-as>', ["twenty"]),
        ('<say-as interpret-as="expletive">darn</say-as>', ["darn"]),
        ('<lang xml:lang="de"><say-as interpret-as="digits">42</say-as></lang>', ["vier zwei"]),
    ],
)
def test_a_tag_is_honoured_or_dropped(text, parts):
    assert read(text) == parts


def test_a_dates_format_gives_the_order_of_its_fields():
    date = '<say-as interpret-as="date" format="{}">01/02/2024</say-as>'
    for form, month in (("dmy", "february"), ("mdy", "january")):
        assert month in read(date.format(form))[0].lower()


@pytest.mark.parametrize(
    "text",
    ["a<b", "x <y and z> w", "I <3 you", "p<s and s>q", "a &amp; b", "Bearer <token>", "a <!-- b"],
)
def test_text_that_only_looks_like_a_tag_is_untouched(text):
    assert read(text) == [text]


@pytest.mark.parametrize("text", ["One.", 'a <voice name="b"> & <break/> </speak> <!-- c -->'])
def test_any_text_can_be_sent_literally(text):
    assert read(literal(text)) == [text]


@pytest.mark.parametrize(
    ("value", "rate"),
    [("fast", 1.25), ("80%", 0.8), ("+50%", 1.5), ("-25.0%", 0.75), ("1.5", 1.5), ("default", 0.5)],
)
def test_rates_nest(value, rate):
    text = f'<prosody rate="2">a <prosody rate="{value}">b</prosody> c</prosody> d'
    inner = ("b", None, 2 * rate) if 2 * rate != 1 else "b"
    assert read(text) == [("a", None, 2), inner, ("c", None, 2), "d"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<prosody rate="soon">a</prosody>', "not 'soon'"),
        ('<prosody rate="300%">a</prosody>', "makes the speed 6"),
        ('<prosody rate="-100%">a</prosody>', "makes the speed 0"),
        ('<voice name="a">b', "has no </voice>"),
        ('<voice name="a" b', "a voice is named as in"),
        ('a <sub alias="b">c', "has no </sub>"),
        ("<speak>a <!-- b <s>c</s>", "has no -->"),
        ("<speak> </speak>", "nothing to speak"),
    ],
)
def test_what_cannot_be_honoured_is_refused(text, cause):
    with pytest.raises(RequestError, match=cause):
        read(text, speed=2)


def test_one_generation_gets_only_the_words():
    assert flattened("<speak><s>A &amp; b.</s><s>One<break/>two</s></speak>") == "A & b. One two"
    assert flattened(" a<b ") == " a<b "
    with pytest.raises(RequestError, match="need `voxcpm2-talker serve`"):
        flattened('<voice name="a">One.</voice>')


def words_of(parts):
    rows = (part if isinstance(part, tuple) else (part, None, 1) for part in parts)
    return [(w, *manner) for text, *manner in rows for w in str(text).replace(".", " ").split()]


@pytest.mark.parametrize(
    "make",
    [
        lambda: TextAggregator(0),
        lambda: TextAggregator(60),
        lambda: SentenceBuffer("clause", None),
        lambda: SentenceBuffer("sentence", 0),
    ],
    ids=range(4),
)
def test_a_stream_may_be_split_anywhere(make):
    """Compares letters, since without a delay a word may be spoken in halves."""

    def letters(parts):
        return [(c, *manner) for w, *manner in words_of(parts) for c in w if c.isalnum()]

    rng = random.Random(0)
    for count in (0, 1, 3, 10, 30, 100, len(DOCUMENT)):
        buffer = make()
        passages = []
        for start, end in pairwise([0, *sorted(rng.sample(range(len(DOCUMENT)), count)), None]):
            buffer.push(DOCUMENT[start:end])
            if end is None:
                buffer.close()
            passages += iter(lambda buffer=buffer: buffer.take(BufferLevel(True, 0)), None)
        assert letters(read(*passages, dialect="vllm-omni")) == letters(PARTS)


def test_a_tag_at_the_edge_of_the_aggregators_window_stays_whole():
    buffer = TextAggregator(60)
    buffer.push("word " * 195 + '<sub alias="One. Two. Three. Four. Five.">x</sub> end.')
    buffer.close()
    parts = read(*iter(lambda: buffer.take(BufferLevel(True, 0)), None))
    assert [word for word, *_ in words_of(parts)][194:197] == ["word", "One", "Two"]


def test_ssml_in_a_block_of_code_is_not_read_aloud():
    assert read("```xml\n<speak>One<break/>two</speak>\n```", markdown=True) == ["One", 0.5, "two"]


@pytest.mark.parametrize("markdown", [False, True])
@pytest.mark.parametrize("options", [{}, {"paragraph_pause": 0.5}])
def test_a_books_preview_has_its_voices(options, markdown):
    found = list(Book(DOCUMENT, markdown=markdown).preview(voice="alloy", **options))
    assert [each.spoken for each in found] == [
        p if isinstance(p, str) else p[0] for p in PARTS if p != 0.5
    ]
    assert [each.voice for each in found] == ["alloy"] * 2 + ["Dr. Who, Jr."] * 2 + ["alloy"]


def test_in_markdown_html_stays_html_and_ssml_works():
    text = 'The `<p>` tag, H<sub>2</sub>O, <prosody rate="2">**a** <sub alias="b">c</sub></prosody>'
    assert read(text, markdown=True) == ["The <p> tag, H2O,", ("a b", None, 2)]
    found = Book(text, markdown=True).preview()
    assert [each.spoken for each in found] == ["The <p> tag, H2O,", "a b"]


@pytest.mark.parametrize("markdown", [False, True])
@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Hi <<h|ə|l|\u02c8|oʊ>>. [laughter] So", "Hi {HH AH0 L OW1}. [laughing] So"),
        ("<<tʃ|\u02cc|i\u02d0|t|n\u0329>> <<a\u026a>>", "{CH IY2 T AH0 N} {AY1}"),
        ("Say <<да|нет>>", "Say данет"),
    ],
)
def test_cartesias_phonemes_and_laughter(text, spoken, markdown):
    assert read(text, dialect="cartesia", markdown=markdown) == [spoken]


@pytest.mark.parametrize(
    "unit",
    [
        "<s>a</s>",
        '<voice name="a">b',
        "<emphasis>a",
        '<prosody a="b" ',
        "<!-- a",
        "<![CDATA[a",
        '<say-as interpret-as="characters">a',
    ],
)
def test_work_is_linear(unit):
    def prepare(text):
        TextPreparer(Request("One.", language="en"), DEFAULT_SIZE).prepare(text)

    assert_linear(prepare, unit * 300, unit * 1200)


def test_inside_speak_any_tag_is_dropped():
    text = '<speak><express-as type="x">One</express-as><br/>two &lt;b&gt; a<b</speak> <b>'
    assert read(text) == ["One two <b> a<b", "<b>"]


def test_a_tag_that_markdown_quotes_as_code_is_spoken_as_words():
    text = 'Use `<speak>`, `<p>`, `<voice>` or `<voice name="a">`.'
    wanted = ['Use speak, <p>, voice or voice name="a".']
    assert read(text, markdown=True) == wanted
    assert [each.spoken for each in Book(text, markdown=True).preview()] == wanted


@pytest.mark.parametrize("markdown", [False, True])
def test_a_book_lists_the_words_that_ssml_hides(markdown):
    book = Book('One <!-- not this --> <sub alias="web">W. W. W.</sub>.', markdown=markdown)
    assert book.skipped == ("comment: not this", "replaced by its alias: W. W. W.")


@pytest.mark.parametrize(
    "script",
    [
        "Ann: <s>One.</s><s>Two.</s>\nBob: <w>Six.</w>",
        "<speak>Ann: One. Ann: Two.\nBob: Six.</speak>",
        "<p>Ann: One.</p>\n<p>Ann: Two.</p>\n<p>Bob: Six.</p>",
    ],
)
def test_a_script_with_a_cast_keeps_its_ssml(script):
    found = Book(script, cast={"Ann": "nova", "Bob": "echo"}).preview()
    wanted = [("nova", "One."), ("nova", "Two."), ("echo", "Six.")]
    assert [(each.voice, each.spoken) for each in found] == wanted
