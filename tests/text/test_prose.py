"""Marks that are not read aloud, and words that are said another way."""

import random
import re
import time
from itertools import pairwise

import pytest
from starlette.testclient import TestClient

from tests.server.echo import EchoClient, calling
from tests.server.host import app_on
from tests.server.protocols.test_websocket import configured, receive_utterance, say
from tests.synthesis.test_aggregator import messages_of
from tests.text.test_preparer import read
from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.books.lexicon_file import read_lexicon
from voxcpm2_talker.text.documents.markdown import stream as markdown
from voxcpm2_talker.text.documents.markdown.stream import MarkdownStream

RAW = {"stream_audio": True, "response_format": "pcm"}
ANSWER = """---
title: Not read
---
## Step 2

**Open** the [guide](https://example.com/a.b?c=d) now.[^1] It is *very short. Read* it.

1. Type `go_on`.
2. Wait

* * *

> Say 2 * 3, ~~then~~ <your name> [laughing].
"""
PROSE = "Step 2. Open the guide now. It is very short. Read it. 1. Type go_on. 2. Wait."
PROSE += " Say 2 * 3, then <your name> [laughing]."


@pytest.mark.parametrize("separator", ["* * *", "#", "~~~", "---", "___", "⁂", " = = = "])
@pytest.mark.parametrize("limit", [None, 6])
def test_a_separator_is_not_spoken(separator, limit):
    segments = read(f"One.\n\n{separator}\n\nTwo.", segment_chars=limit)
    assert " ".join(segments).split() == ["One.", "Two."]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_wrapped_chinese_gets_no_spaces(newline):
    assert read(f"我们坐火{newline}车去北京。") == ["我们坐火车去北京。"]


def test_markdown_is_read_as_prose_only_when_asked():
    assert " ".join(" ".join(read(ANSWER, markdown=True)).split()) == PROSE
    assert read("**Open** it.") == ["**Open** it."]


def test_a_style_and_a_pause_work_in_markdown():
    text = '(low voice)# One\n\n<break time="1s"/> **two**'
    assert read(text, markdown=True) == ["(low voice)One.", 1.0, "(low voice)two"]


def words_of(texts):
    """With any mark of Markdown's that is left."""
    return re.findall(r"[^\s.,]+", " ".join(texts))


@pytest.mark.parametrize("seed", range(12))
def test_markdown_that_is_streamed_to_cartesias_socket(seed):
    with calling(extra_params={"markdown": True}) as call:
        for message in messages_of(ANSWER.partition("\n---\n")[2], random.Random(seed)):
            call.write("turn", message)
            time.sleep(0.002)  # so that some passages end early
        call.say("turn", "")
    assert words_of(call.segments("turn")) == words_of([PROSE])


@pytest.mark.parametrize("granularity", ["none", "sentence", "clause"])
def test_markdown_that_is_streamed_to_vllm_omnis_socket(granularity):
    config = {"split_granularity": granularity, "extra_params": {"markdown": True}}
    with configured(engine := EchoClient(), voice="alloy", **config | RAW) as socket:
        for character in ANSWER:
            socket.send_json({"type": "input.text", "text": character})
        say(socket, "")
        assert "error" not in [
            event["type"] for event in receive_utterance(socket) if isinstance(event, dict)
        ]
    in_order = sorted(zip([each.order for each in engine.deadlines], engine.texts, strict=True))
    assert words_of(text for _, text in in_order) == words_of([PROSE])


@pytest.mark.parametrize("seed", range(40))
def test_markdown_in_passages_that_end_after_any_word(seed):
    rng, stream = random.Random(seed), MarkdownStream()
    text = (
        "Go to [the next stop](https://a.b/c) or **the one after it**.\n\n- Run `a b`\n- Stop\n\n"
    )
    text += "```sh\nmake all\n```\n\n| Gate | Time |\n| --- | --- |\n| four | ten |\n\n## The end"
    ends = sorted(rng.sample([gap.start() for gap in re.finditer(r"(?<=\w)\s", text)], 6))
    passages = [stream.read(text[a:b]) for a, b in pairwise([0, *ends, len(text)])]
    want = (
        "Go to the next stop or the one after it Run a b Stop make all Gate Time four ten The end"
    )
    assert words_of(passages) == want.split()


@pytest.mark.parametrize("window", range(20, 100, 4))
def test_a_long_markdown_text_is_parsed_in_windows_and_keeps_its_words(monkeypatch, window):
    sizes, parse = [], markdown.read_markdown
    monkeypatch.setattr(markdown, "WINDOW", window)
    monkeypatch.setattr(
        markdown, "read_markdown", lambda *a, **k: sizes.append(len(a[0])) or parse(*a, **k)
    )
    prose = MarkdownStream().read("## Go\n\nOpen **the next door** now.\n\n- One\n- Two.\n\n" * 9)
    assert words_of([prose]) == ["Go", "Open", "the", "next", "door", "now", "One", "Two"] * 9
    assert max(sizes) <= window
    assert prose.count("Go.") == 9 or window < 64, "each window's second half has a blank line"


def test_a_lexicon_refuses_a_segment_that_it_could_blow_up():
    with pytest.raises(RequestError, match="at most 20000 characters"):
        read("a " * 10_001, lexicon={"a": "b" * 300}, segment_chars=0)


def test_http_takes_language_markdown_and_a_lexicon():
    extra = {"markdown": True, "normalize": True, "lexicon": {"Gate": "Tor"}}
    body = {"input": "**Gate** 11", "language": "German", "extra_params": extra}
    client = TestClient(app_on(engine := EchoClient()))
    assert client.post("/v1/audio/speech", json=body).status_code == 200
    assert engine.texts == ["Tor elf"]


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("Ask Siobhan, SIOBHAN or Siobhans.", "Ask shiv awn, shiv awn or Siobhans."),
        ("The US and us.", "The U S and us."),
        ("Nginx in New\nYork, not in New Haven.", "engine x in {N UW1} york, not in New Haven."),
        ("C++ and cafe\u0301", "see plus plus and ka fay"),
        ("他在重庆。", "他在{chong2}庆。"),
        ("Say {US} so.", "Say {US} so."),
    ],
)
def test_a_lexicon_respells_whole_words(text, want):
    lexicon = {"Siobhan": "shiv awn", "US": "U S", "nginx": "engine x", "C++": "see plus plus"}
    lexicon |= {"New York": "{N UW1} york", "café": "ka fay", "重庆": "{chong2}庆", "york": "no"}
    assert read(text, lexicon=lexicon) == [want]


def test_a_lexicon_goes_before_normalize():
    assert read("Dial 911 or 12.", lexicon={"911": "nine one one"}, normalize=True) == [
        "Dial nine one one or twelve."
    ]


@pytest.mark.parametrize("lexicon", [["a"], {"a": ""}, {"a": 1}, {" ": "a"}, {"a": "b" * 301}])
def test_a_bad_lexicon_is_refused(lexicon):
    with pytest.raises(RequestError, match="lexicon"):
        Request("One.", lexicon=lexicon)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        "# names\nZoë = zo ee\n\nNew York=the city, east\n",
        "Zoë\tzo ee\r\nNew York\tthe city, east\r\n",
        'Zoë,zo ee,\r\n,,\r\n"New York","the city, east",\r\n',
        'Word,Pronunciation,Note\nZoë,zo ee,a name; rare\nNew York,"the city, east",a = b',
        "\tZoë\tzo ee\ta name\n\tNew York\tthe city, east",
        'note,saying,word\n"two\nlines",zo ee,Zoë\n,"the city, east",New York',
        "sep=;\nZoë;zo ee\nNew York;the city, east",
        '{"Zoë": "zo ee", "New York": "the city, east"}',
    ],
)
def test_a_lexicon_file_as_people_save_it(tmp_path, content, encoding):
    (path := tmp_path / "words.txt").write_bytes(content.encode(encoding))
    assert dict(read_lexicon(path)) == {"Zoë": "zo ee", "New York": "the city, east"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a = b\nc d", "line 2 is not"),
        ("a,,note", "line 1 is not"),
        ("a = b\na = c", "a second saying"),
    ],
)
def test_a_bad_line_of_a_lexicon_is_named(tmp_path, content, cause):
    (path := tmp_path / "words.txt").write_text(content)
    with pytest.raises(RequestError, match=cause):
        read_lexicon(path)
