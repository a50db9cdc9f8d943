"""A leading bracket is a style or is spoken, by the same rule on every way in."""

import pytest
from starlette.testclient import TestClient

from tests.server.echo import RAW, EchoClient, calling, until
from tests.server.host import app_on
from tests.server.protocols.test_websocket import configured, receive_utterance, say
from tests.text.test_preparer import read
from voxcpm2_talker import Book, RequestError
from voxcpm2_talker.books.plan import request_of
from voxcpm2_talker.text.documents.files import document_from_text

# The text, and what the model gets.
SPOKEN_EVERYWHERE = [
    ("(The train is delayed.) Please go.", "The train is delayed. Please go."),
    ("(Is it late?) Go.", "Is it late? Go."),
    ("(See the map). Go.", "See the map. Go."),
    ("(Please go.)", "Please go."),
    ("(555) 123 4567", "555, 123 4567"),
    ("(555)123 4567", "555, 123 4567"),
    ("(a) Go.", "a, Go."),
    ("(iv) Go.", "iv, Go."),
    ("(2b) Go.", "2b, Go."),
    ("()(low)Go.", "low, Go."),
]
STYLE_EVERYWHERE = [(text, text) for text in ("(calm, low)Go.", "(Speak low.)Go.")]
ON_OUR_OWN = [*SPOKEN_EVERYWHERE, *STYLE_EVERYWHERE, ("(calm, low) Go.", "(calm, low) Go.")]
ELSEWHERE = [
    *SPOKEN_EVERYWHERE,
    *STYLE_EVERYWHERE,
    ("(calm, low) Go.", "calm, low, Go."),
    ("(later)", "later"),
]


def joined(texts):
    return " ".join(" ".join(texts).split())


@pytest.mark.parametrize(("text", "spoken"), ON_OUR_OWN)
def test_the_speech_route_and_its_batches(text, spoken):
    engine = EchoClient()
    client = TestClient(app_on(engine))
    client.post("/v1/audio/speech", json={"input": text})
    client.post("/v1/audio/speech", json={"input": text, "extra_params": {"markdown": True}})
    client.post("/v1/audio/speech/batch", json={"items": [{"input": text}]})
    assert engine.texts == [spoken] * 3


@pytest.mark.parametrize(("text", "spoken"), ON_OUR_OWN)
def test_plain_text(text, spoken):
    assert [each.spoken for each in Book(text).preview()] == [spoken]


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("(vivid) Go.", "(vivid) Go."),
        ("(慢) 你好。", "(慢) 你好。"),
        ("(一)总则", "一, 总则"),
        ("(请稍等。) 你好。", "请稍等。 你好。"),
        ('(He said "go.") We went.', 'He said "go." We went.'),
    ],
)
def test_list_marks_and_sentence_ends_in_their_other_forms(text, spoken):
    assert read(text) == [spoken]


def test_a_text_that_is_only_a_style_is_refused():
    with pytest.raises(RequestError, match="only a style"):
        read("(calm, low)")


def test_a_style_may_have_a_paragraph_of_its_own_in_plain_text():
    segments = Book("(calm)\n\nOne.\n\n(low)Two.").preview(paragraph_pause=1)
    assert [each.spoken for each in segments] == ["(calm)One.", "(calm)low, Two."]


def test_a_spoken_bracket_is_not_repeated_and_later_brackets_are_no_styles():
    text = "(It is late.) Go.\n\n(low)Go on.\n\n(calm) Stop."
    assert read(text, segment_chars=20) == ["It is late. Go.", "low, Go on.", "calm, Stop."]


def test_a_books_segments_keep_their_style_when_a_server_reads_them_again():
    segments = read(" (Speak low.)One.\n\nTwo.", segment_chars=5)
    assert segments == [" (Speak low.)One.", " (Speak low.)Two."]
    assert [read(segment) for segment in segments] == [[segment] for segment in segments]


@pytest.mark.parametrize("name", ["a.md", "a.html"])
@pytest.mark.parametrize(("text", "spoken"), ELSEWHERE)
def test_documents(tmp_path, name, text, spoken):
    path = tmp_path / name
    path.write_text(text)
    assert [each.spoken for each in Book.read(path).preview()] == [spoken]


@pytest.mark.parametrize(("text", "spoken"), ELSEWHERE)
def test_a_document_that_is_spoken_as_one_request(text, spoken):
    """As by `say --max-new-tokens`."""
    assert read(request_of(document_from_text(text, is_markdown=True), {}).text) == [spoken]


@pytest.mark.parametrize("route", ["/tts/bytes", "/tts/sse"])
@pytest.mark.parametrize(("text", "spoken"), ELSEWHERE)
def test_cartesias_routes(route, text, spoken):
    engine = EchoClient()
    TestClient(app_on(engine)).post(route, json={"transcript": text, "output_format": RAW})
    assert engine.texts[-1:] == [spoken]


@pytest.mark.parametrize(("text", "spoken"), ELSEWHERE)
def test_cartesias_socket(text, spoken):
    with calling() as call:
        assert call.say("whole", text)["type"] == "done"
        for character in text:
            call.write("typed", character)
        assert call.say("typed", "")["type"] == "done"
    assert joined(call.segments("whole")) == joined(call.segments("typed")) == spoken


@pytest.mark.parametrize(
    ("messages", "spoken"),
    [
        (["(ca", "lm)", "Go."], "(calm)Go."),
        (["(calm)", "<speed ra", 'tio="1"/>', "Go."], "(calm)Go."),
        (["(calm)", " Go."], "calm, Go."),
    ],
)
def test_a_bracket_waits_for_the_next_character_on_cartesias_socket(messages, spoken):
    with calling(max_buffer_delay_ms=0) as call:
        for message in messages:
            call.write("a", message)
        call.say("a", "")
    assert call.segments("a") == [spoken]


def test_a_flush_speaks_an_aside():
    with calling() as call:
        call.write("a", "(One moment.)", flush=True)
        call.read_until("a", "flush_done")
        assert call.segments("a") == ["One moment."]


def spoken_on_vllm_omnis_socket(messages, **config):
    engine = EchoClient()
    with configured(engine, **config) as socket:
        for message in messages:
            socket.send_json({"type": "input.text", "text": message})
        say(socket, "")
        assert "error" not in [
            event["type"] for event in receive_utterance(socket) if isinstance(event, dict)
        ]
    return engine


@pytest.mark.parametrize("granularity", ["none", "sentence", "clause"])
@pytest.mark.parametrize(("text", "spoken"), ELSEWHERE)
def test_vllm_omnis_socket(granularity, text, spoken):
    engine = spoken_on_vllm_omnis_socket(text, split_granularity=granularity)
    if granularity == "clause" and text == "(calm, low) Go.":
        spoken = "calm, low) Go."  # the comma ends a clause, as in any other aside
    assert joined(engine.texts) == spoken


@pytest.mark.parametrize("style", ["(calm, low)", "(温柔。)"])
@pytest.mark.parametrize("config", [{"max_buffer_delay_ms": 0}, {"split_granularity": "clause"}])
def test_vllm_omnis_socket_puts_no_space_in_or_after_a_style(style, config):
    whole = spoken_on_vllm_omnis_socket([f"{style}Go."])
    messages = [style[:2], style[2:-1], ")", "Go."] if "," in style else [f"{style}Go."]
    split = spoken_on_vllm_omnis_socket(messages, **config)
    assert [p.token_ids.tolist() for p in split.prompts] == [whole.prompts[0].token_ids.tolist()]


def test_an_aside_that_stalls_is_spoken_on_vllm_omnis_socket():
    engine = EchoClient()
    with configured(engine, max_buffer_delay_ms=10) as socket:
        socket.send_json({"type": "input.text", "text": "(One moment.)"})
        until(lambda: engine.texts == ["One moment."])
