"""Wyoming, through the `wyoming` package's client, on an engine whose audio spells its text."""

import json
import logging
import socket

import pytest
from prometheus_client import REGISTRY
from wyoming.event import Event
from wyoming.info import Describe, Info
from wyoming.ping import Ping
from wyoming.tts import (
    Synthesize,
    SynthesizeChunk,
    SynthesizeStart,
    SynthesizeStop,
    SynthesizeVoice,
)

from tests.server.echo import EchoClient, spelled_by, until
from tests.server.host import CuedClient
from tests.server.wyoming import WyomingClient, listening
from voxcpm2_talker.server.protocols import connection
from voxcpm2_talker.server.protocols.wyoming import conversation
from voxcpm2_talker.server.protocols.wyoming.stream import MAX_EVENT_BYTES


@pytest.fixture
def engine():
    return EchoClient()


@pytest.fixture
def host(engine):
    with listening(engine) as host:
        yield host


@pytest.fixture
def client(host):
    with WyomingClient(host.port) as client:
        yield client


def said(events):
    return spelled_by(b"".join(event.payload or b"" for event in events)).splitlines()


def kinds(events):
    return [event.type for event in events if event.type != "audio-chunk"]


def test_describe_has_what_home_assistant_needs(client):
    client.send(Describe())
    (program,) = Info.from_event(client.read()).tts
    assert program.installed and program.supports_synthesize_streaming
    voices = {voice.name: voice for voice in program.voices if voice.installed}
    assert {"alloy", "nova"} <= voices.keys() and "default" not in voices
    assert {"en", "de", "zh", "ja", "ko"} <= set(voices["nova"].languages)


def test_a_whole_text_is_spoken(client):
    events = client.say("The train leaves at ten. It is late.")
    assert kinds(events) == ["audio-start", "audio-stop"]
    assert " ".join(said(events)) == "The train leaves at ten. It is late."
    for event in events[:-1]:
        assert [event.data[name] for name in ("rate", "width", "channels")] == [48_000, 2, 1]


def test_a_streamed_text_is_spoken_as_it_arrives_and_only_once(client):
    client.send(SynthesizeStart(), SynthesizeChunk("The train lea"), SynthesizeChunk("ves. It "))
    events = client.read_until("audio-chunk")
    client.send(SynthesizeChunk("is late."), Synthesize("The train leaves. It is late."))
    client.send(SynthesizeStop())
    events += client.read_until("synthesize-stopped")
    assert kinds(events) == ["audio-start", "audio-stop", "synthesize-stopped"]
    assert " ".join(said(events)) == "The train leaves. It is late."
    assert said(client.say("Next.")) == ["Next."]


def test_ssml_is_not_read_aloud(client):
    client.send(Synthesize('<speak>One.<break time="1s"/>Two.</speak>', text_format="ssml"))
    assert said(client.read_until("audio-stop", "error")) == ["One.", "Two."]


def test_a_stream_without_text_ends(client):
    client.send(SynthesizeStart(), Synthesize(""), SynthesizeStop())
    events = client.read_until("synthesize-stopped")
    assert kinds(events) == ["audio-start", "audio-stop", "synthesize-stopped"]


def test_a_client_that_names_no_voice_always_gets_the_same(engine, client):
    for name in (None, "default", "Alloy", "onyx"):
        client.say("Hello.", name)
    *steady, other = [(p.reference.tolist(), p.continuation.tolist()) for p in engine.prompts]
    assert steady[0] == steady[1] == steady[2] != other and any(steady[0])


def test_a_ping_is_answered_during_speech_and_leaving_ends_it(host, engine, caplog):
    caplog.set_level(logging.INFO)
    cancelled = "voxcpm2_speeches_total", {"outcome": "cancelled"}
    before = REGISTRY.get_sample_value(*cancelled)
    with WyomingClient(host.port) as client:
        client.send(Synthesize("Please wait for the train."))
        client.read_until("audio-chunk")
        client.send(Event("select-program", {"name": "any"}), Ping("é"))
        assert client.read_until("pong")[-1].data == {"text": "é"}
        assert engine.running == 1
    until(lambda: "from 127.0.0.1, 1 cancelled, first audio" in caplog.text)
    assert not (engine.running or host.service.drain.calls or host.service.conversations)
    assert REGISTRY.get_sample_value(*cancelled) == before + 1


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (Event("synthesize"), "text: Field required"),
        (Event("synthesize", {"text": 5}), "text: Input should be a valid string"),
        (Event("synthesize", {"text": "Hi.", "voice": "nova"}), "voice: "),
        (Synthesize("Hi.", SynthesizeVoice("nobody")), "unknown voice 'nobody'"),
        (Synthesize("Hi.", text_format="rtf"), "text_format"),
        (Synthesize(" ... "), "nothing to speak"),
        (SynthesizeChunk("Hi."), "needs a synthesize-start"),
        (b'{"type": "synthesize", "data_length": 3}\n[1]', "data: "),
        (b'{"type": "synthesize", "data_length": 13}\n{"text": "\xff"}', "Invalid JSON"),
        (b'{"type": "ping", "data_length": 18}\n{"text": "\\ud800"}', "Invalid JSON"),
    ],
)
def test_a_bad_event_gets_an_error_and_the_next_is_served(client, bad, cause):
    client.send(bad, Synthesize("Next."))
    error, *events = client.read_until("audio-stop")
    assert (error.type, error.data["code"]) == ("error", "400") and cause in error.data["text"]
    assert said(events) == ["Next."]


def test_a_bad_chunk_ends_its_stream_alone(client):
    client.send(Synthesize("First."), SynthesizeStart(), Event("synthesize-chunk", {"text": 5}))
    client.send(SynthesizeChunk("Lost."), Synthesize("Lost."), SynthesizeStop())
    assert said(client.read_until("audio-stop")) == ["First."]
    assert kinds(client.read_until("synthesize-stopped")) == ["error", "synthesize-stopped"]
    assert said(client.say("Next.")) == ["Next."]


def test_a_failed_text_closes_the_connection_which_is_all_that_home_assistant_sees(monkeypatch):
    monkeypatch.setattr(conversation, "SECONDS_AFTER_FAILURE", 0)
    with listening(CuedClient({0: ["fails"]})) as host, WyomingClient(host.port) as client:
        client.send(Synthesize("Hello."))
        events = client.read_to_the_end()
    assert kinds(events) == ["audio-start", "error"] and events[-1].data["code"] == "500"


@pytest.mark.parametrize(
    ("start", "code"),
    [
        (b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/plain\r\n\r\n", "400"),
        (b"[" * 100_000 + b"\n", "400"),
        (b'{"type": "ping", "data_length": -1}\n', "400"),
        (b"x" * (MAX_EVENT_BYTES + 1), "413"),
        (json.dumps({"type": "ping", "data_length": MAX_EVENT_BYTES}).encode() + b"\n", "413"),
        (json.dumps({"type": "ping", "payload_length": 1 << 40}).encode() + b"\n", "413"),
    ],
    ids=["http", "nested", "negative", "long line", "long data", "long payload"],
)
def test_nothing_is_read_after_a_bad_header(engine, client, start, code):
    client.send(start, Synthesize("Hello."))
    (error,) = client.read_to_the_end()
    assert error.data["code"] == code and not engine.texts


def test_a_bad_header_lets_earlier_texts_end(client):
    client.send(Synthesize("First."), b"nonsense\n")
    events = client.read_to_the_end()
    assert kinds(events) == ["audio-start", "audio-stop", "error"] and said(events) == ["First."]


@pytest.mark.parametrize("limit", ["MAX_WAITING", "MAX_UNSPOKEN"])
def test_waiting_text_is_bounded(monkeypatch, engine, client, limit):
    monkeypatch.setattr(conversation, limit, {"MAX_WAITING": 1, "MAX_UNSPOKEN": 20}[limit])
    client.send(Synthesize("Please wait."), Synthesize("This one is past the limit."), Ping())
    events = client.read_until("pong")
    engine.released = True
    while not {"error", "audio-stop"} <= set(kinds(events)):
        events.append(client.read())
    assert engine.texts == ["Please wait."]


@pytest.mark.parametrize(
    ("limit", "sent"),
    [("FIRST_EVENT_SECONDS", b'{"type": '), ("IDLE_SECONDS", SynthesizeStart())],
)
def test_an_idle_connection_is_closed(monkeypatch, host, limit, sent):
    monkeypatch.setattr(conversation, limit, 0.1)
    with WyomingClient(host.port) as client:
        client.send(sent)
        assert [event.data["code"] for event in client.read_to_the_end()] == ["408"]
    until(lambda: not host.service.conversations)


def test_a_client_that_never_reads_is_dropped(monkeypatch):
    monkeypatch.setattr(conversation, "IDLE_SECONDS", 0.5)
    engine = CuedClient()
    with listening(engine) as host, WyomingClient(host.port) as client:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.send(SynthesizeStart(), SynthesizeChunk('Go. <break time="3s"/> ' * 500))
        until(lambda: engine.asked)
        until(lambda: not host.service.conversations and not engine.running)


def test_connections_share_the_limit_of_sockets(monkeypatch, host, client):
    monkeypatch.setattr(connection, "MAX_SOCKETS", 1)
    client.say("Hello.")
    with WyomingClient(host.port) as second:
        assert [event.data["code"] for event in second.read_to_the_end()] == ["429"]


def test_a_drain_refuses_new_connections_and_lets_speech_end(host, engine, client):
    client.send(Synthesize("Please wait for the train."))
    events = client.read_until("audio-chunk")
    host.service.drain.on_sigterm()
    host.service.drain.close_idle_sockets()
    with WyomingClient(host.port) as late:
        assert [event.data["code"] for event in late.read_to_the_end()] == ["503"]
    assert host.service.drain.calls == 1
    engine.released = True
    events += client.read_to_the_end()
    assert said(events) == ["Please wait for the train."] and events[-1].type == "audio-stop"
    assert host.service.drain.is_over


def test_the_end_of_a_drain_is_an_error(host, client):
    client.send(SynthesizeStart(), SynthesizeChunk("Please wait for the train. And"))
    client.read_until("audio-chunk")
    host.portal.call(host.service.end_sessions, "the server is shutting down")
    *_, error, _ = client.read_until("synthesize-stopped")
    assert "shutting down" in error.data["text"]


def test_speech_is_live_and_counts_as_the_named_caller(engine):
    with (
        listening(engine, api_keys=["a", "b"], wyoming_caller="key-2") as host,
        WyomingClient(host.port) as client,
    ):
        callers = []
        session = host.service.session

        def spy(parsed, request, call, **options):
            callers.append(call.caller.name)
            return session(parsed, request, call, **options)

        host.service.session = spy
        client.say("Hello.")
    assert callers == ["key-2"] and engine.deadlines[0] is not None
