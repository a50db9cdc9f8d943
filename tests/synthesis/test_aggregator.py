"""However a text is split and whenever it is cancelled, no word is lost, repeated or left alive."""

import json
import random
import re
from itertools import pairwise

import pytest
from starlette.testclient import TestClient

from tests.server.echo import RAW, Call, EchoClient, spelled_by, until
from tests.server.host import app_on
from voxcpm2_talker.synthesis.buffering import aggregator
from voxcpm2_talker.synthesis.buffering.aggregator import TextAggregator
from voxcpm2_talker.synthesis.buffering.text_buffer import BufferLevel

WORDS = [
    "gate",
    "one,",
    "two.",
    "Dr.",
    "3.5",
    "1,000",
    "no!",
    "(an",
    "aside)",
    "so;",
    "10:15",
    "a<b",
]
CODES = ["{HH AH0 L OW1}", "[long laugh]"]
GAPS = [" "] * 8 + ["\n\n", ' <break time="0.1s" /> ', " <BREAK/> "]


def a_text(rng):
    words = ["Go", *rng.choices(WORDS + CODES, k=rng.randint(0, 40))]
    return "".join(word + rng.choice(GAPS) for word in words), words


def messages_of(text, rng):
    cuts = sorted(rng.sample(range(len(text)), rng.randint(0, min(30, len(text)))))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def bare(text):
    """The words alone, since an aside at a segment's start loses its brackets."""
    return re.findall(r"\{[^}\n]*\}|\[[^]\n]*\]|[\w<]+(?:[.,:]\d+)?", text)


def assert_spoken(pcm, words, is_whole):
    spoken, want = spelled_by(pcm), bare(" ".join(words))
    got = bare(spoken if is_whole else spoken[: spoken.rfind("\n") + 1])
    assert got == (want if is_whole else want[: len(got)])


@pytest.mark.parametrize("seed", range(8))
def test_on_cartesias_socket(seed):
    rng, engine = random.Random(seed), EchoClient()
    settings = {"output_format": RAW, "add_timestamps": True, "max_buffer_delay_ms": 60_000}
    with TestClient(app_on(engine, limit=4)).websocket_connect("/tts/websocket") as socket:
        call = Call(socket, settings)
        for turn in map(str, range(12)):
            text, words = a_text(rng)
            for message in messages_of(text, rng):
                call.write(turn, message)
            is_cancelled = rng.random() < 0.5
            if is_cancelled and rng.random() < 0.5 and ". " in text.replace("Dr. ", "")[:-20]:
                call.read_until(turn, "chunk")
            call.cancel(turn) if is_cancelled else call.write(turn, "", False)
            ending = call.read_until(turn)
            assert ending["finish_reason"] == ("cancelled" if is_cancelled else "stop")
            assert engine.running == 0
            assert_spoken(call.audio(turn), words, not is_cancelled)
            timed = [word for word, *_ in call.words(turn)]
            assert timed == (words[: len(timed)] if is_cancelled else words)
            times = [time for _, *span in call.words(turn) for time in span]
            assert times == sorted(times)
    assert all(events[-1]["type"] == "done" for events in call.events.values())


@pytest.mark.parametrize("seed", range(8))
def test_on_vllm_omnis_socket(seed):
    rng, engine = random.Random(seed), EchoClient()
    config = {"type": "session.config", "response_format": "pcm", "stream_audio": True}
    config |= {"voice": "alloy", "split_granularity": rng.choice(["none", "sentence", "clause"])}
    with TestClient(app_on(engine, limit=4)).websocket_connect("/v1/audio/speech/stream") as socket:
        socket.send_json(config)
        for index in range(12):
            text, words = a_text(rng)
            for message in messages_of(text, rng):
                socket.send_json({"type": "input.text", "text": message})
            socket.send_json({"type": "input.done"})
            cancels_at, audio, events = rng.choice([0, 1, 2, 5, -1, -1, -1]), b"", [{"type": ""}]
            while events[-1]["type"] != "session.done":
                if cancels_at == 0:
                    socket.send_json({"type": "input.cancel"})
                cancels_at, message = cancels_at - 1, socket.receive()
                audio += message.get("bytes", b"")
                events += [json.loads(message["text"])] if "text" in message else []
            kinds = [event["type"] for event in events[1:-1]]
            assert kinds == ["audio.start", "audio.done"] * events[-1]["total_sentences"]
            assert events[-1]["utterance_index"] == index
            assert_spoken(audio, words, "cancelled" not in events[-1])
            until(lambda: engine.running == 0)


def test_text_that_trickles_without_an_ending_is_spoken_in_whole_words(monkeypatch):
    now, text, idle = [0.0], TextAggregator(delay=1), BufferLevel(True, by=0)
    monkeypatch.setattr(aggregator, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    for now[0], message in ((0, "the next"), (0.6, " train lea")):
        text.push(message)
        assert text.take(idle) is None and text.due_at(idle) == 1
    now[0] = 1
    assert text.take(BufferLevel(True, by=5)) is None, "enough audio is buffered"
    assert text.take(idle) == "the next train"
    assert text.take(idle) is None and text.due_at(idle) == 1.6
    now[0] = 1.6
    assert text.take(idle) == " lea" and text.unspoken == 0


@pytest.mark.parametrize(
    ("written", "first"),
    [
        ("It is 3.", None),
        ("Ask Dr. Li", None),
        ("(calm, low", None),
        ("(calm, low) Well, so", "(calm, low) Well,"),
        ("你好，世界", "你好，"),
        ("A list\n\nand", "A list"),
        ("word " * 300, "word " * 199 + "word"),
    ],
    ids=range(7),
)
def test_the_first_clause_that_is_safe(written, first):
    (text := TextAggregator(delay=60)).push(written)
    assert text.take(BufferLevel(True, by=0)) == first
