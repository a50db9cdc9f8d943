"""The Realtime socket. Every event that a test reads must be valid by the `openai` SDK's types."""

import base64
import io
import json
from contextlib import contextmanager
from functools import cache
from typing import get_args

import numpy as np
import pytest
import soundfile
from openai import OpenAI
from openai.types.realtime import RealtimeServerEvent
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from tests.server.drivers import ONE_STREAM, serving
from tests.server.echo import EchoClient, until
from tests.server.host import CuedClient, app_on
from voxcpm2_talker.server.middleware.auth import take_keys
from voxcpm2_talker.server.protocols import connection
from voxcpm2_talker.server.protocols.realtime import socket as realtime
from voxcpm2_talker.server.protocols.realtime.playlist import Playlist

ROUTE = "/v1/realtime?model=gpt-realtime-2.1-mini"
ORDER = "You are a text-to-speech engine. Read the user's message aloud."
STALLS = "Please wait here."
AUDIO = "response.output_audio.delta"
DONE = "response.done"


@cache
def sdk_types():
    models = get_args(get_args(RealtimeServerEvent)[0])
    return {get_args(model.model_fields["type"].annotation)[0]: model for model in models}


def message(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def output(**fields):
    return {"audio": {"output": fields}}


class Client:
    """Names each response by its text, which it sends as the metadata."""

    def __init__(self, socket, service):
        self.socket = socket
        self.service = service
        self.events = []
        self.ids = {}

    def send(self, kind, **fields):
        self.socket.send_json({"type": kind} | fields)

    def read(self):
        event = self.socket.receive_json()
        sdk_types()[event["type"]].model_validate(event, strict=True)
        if event["type"] == "response.created" and event["response"]["metadata"]:
            self.ids[event["response"]["metadata"]["text"]] = event["response"]["id"]
        self.events.append(event)
        return event

    def next(self, kind):
        while (event := self.read())["type"] != kind:
            assert event["type"] != "error", event
        return event

    def of(self, text, kind=None):
        def owner(event):
            return event.get("response_id") or event.get("response", {}).get("id")

        events = [e for e in self.events if owner(e) == self.ids.get(text, "not created")]
        return [event for event in events if kind in (None, event["type"])]

    def wait(self, text, kind=DONE):
        while not self.of(text, kind):
            assert self.read()["type"] != "error", self.events[-1]
        return self.of(text, kind)[0].get("response")

    def create(self, *texts, **fields):
        for text in texts:
            response = {"conversation": "none", "input": [message(text)]}
            self.send("response.create", response=response | {"metadata": {"text": text}} | fields)

    def say(self, text, **fields):
        self.create(text, **fields)
        return self.wait(text)

    def update(self, **session):
        self.send("session.update", session={"type": "realtime"} | session)
        return self.next("session.updated")["session"]

    def audio(self, text):
        return b"".join(base64.b64decode(event["delta"]) for event in self.of(text, AUDIO))


@contextmanager
def connected(engine, **settings):
    app = app_on(engine, **settings)
    with TestClient(app).websocket_connect(ROUTE) as socket:
        client = Client(socket, app.state.service)
        client.next("session.created")
        yield client


@pytest.fixture
def engine():
    return EchoClient()


@pytest.fixture
def client(engine):
    with connected(engine) as client:
        yield client


def clips(engine):
    return [(each.reference.tolist(), each.continuation.tolist()) for each in engine.prompts]


def test_a_response_has_openais_events_in_order(client, engine):
    done = client.say("Hello.", reasoning={"effort": "minimal"})
    assert [event["type"].removeprefix("response.") for event in client.of("Hello.")] == [
        *("created", "output_item.added", "content_part.added", "output_audio_transcript.delta"),
        *["output_audio.delta"] * len(client.of("Hello.", AUDIO)),
        *("output_audio.done", "output_audio_transcript.done", "content_part.done"),
        *("output_item.done", "done"),
    ]
    assert (done["status"], done["ignored_fields"]) == ("completed", ["reasoning"])
    assert done["output"][0]["content"] == [{"type": "output_audio", "transcript": "Hello."}]
    assert done["usage"]["output_tokens"] == 1 and done["audio"]["output"]["voice"] == "marin"
    assert engine.texts == ["Hello."] and len(client.audio("Hello.")) == 2 * 0.16 * 24_000
    assert len({event["event_id"] for event in client.events}) == len(client.events)


def test_the_sdk_speaks_and_cancels(engine):
    with serving(engine, api_keys=["key"]) as host:
        sdk = OpenAI(api_key="key", websocket_base_url=f"{host.ws}/v1")
        options = {"websocket_connection_options": {"proxy": None}}
        with sdk.realtime.connect(model="gpt-realtime", **options) as socket:
            socket.session.update(session={"type": "realtime", **output(voice={"id": "cedar"})})
            socket.conversation.item.create(item=message(STALLS))
            socket.response.create()
            next(event for event in socket if event.type == AUDIO)
            socket.response.cancel()
            cancelled = next(event for event in socket if event.type == DONE).response
            socket.response.create(response={"conversation": "none", "input": [message("Bye.")]})
            done = next(event for event in socket if event.type == DONE).response
    assert (cancelled.status, cancelled.status_details.reason) == ("cancelled", "client_cancelled")
    assert (done.status, done.audio.output.voice) == ("completed", "cedar")
    assert engine.texts == [STALLS, "Bye."]


@pytest.mark.parametrize(("kind", "subtype"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_g711(kind, subtype):
    with connected(CuedClient()) as client:
        client.update(**output(format={"type": kind}))
        client.say("One.")
        client.say("Two.", **output(format={"type": "audio/pcm", "rate": 24_000}))
    raw = {"format": "RAW", "subtype": subtype, "samplerate": 8000, "channels": 1}
    samples, _ = soundfile.read(io.BytesIO(client.audio("One.")), dtype="int16", **raw)
    assert len(samples) == 0.32 * 8000 and np.median(samples) == pytest.approx(1000, rel=0.03)
    assert len(client.audio("Two.")) == 2 * 0.32 * 24_000


def test_an_update_keeps_what_it_leaves_out_and_a_response_changes_only_itself(client, engine):
    client.update(**output(voice="onyx"))
    session = client.update(**output(speed=0.5))
    assert (session["audio"]["output"]["voice"], session["audio"]["output"]["speed"]) == (
        "onyx",
        0.5,
    )
    client.say("One.")
    client.say("Two.", **output(voice="nova"))
    client.say("Three.")
    first, second, third = clips(engine)
    assert first == third != second
    assert len(client.audio("One.")) == pytest.approx(2 * 0.32 * 24_000, rel=0.05)


def test_only_delivery_instructions_reach_the_model(client, engine):
    client.update(instructions=ORDER)
    client.say("One.")
    client.say("Two.", instructions=f"{ORDER}\n\nDelivery instructions: calm")
    client.update(instructions="Delivery instructions: slow")
    client.say("Three.")
    client.say("Four.", instructions=ORDER)
    assert engine.texts == ["One.", "(calm)Two.", "(slow)Three.", "Four."]


def test_a_burst_is_one_live_stream_whose_later_responses_are_not_urgent(engine):
    later = [f"Number {n}." for n in range(12)]
    with connected(engine, capacity=ONE_STREAM) as client:
        client.create(STALLS, *later)
        assert {client.wait(text)["status"] for text in later} == {"completed"}
        assert len(client.service.synthesizer.admission.live_streams) == 1
        assert not client.of(STALLS, DONE)
        engine.released = True
        assert client.wait(STALLS)["status"] == "completed"
        client.say("Next.")
    *burst, after = engine.deadlines
    assert engine.texts == [STALLS, *later, "Next."]
    assert len({deadline.live_stream for deadline in burst}) == 1
    assert [each.order for each in burst] == sorted({each.order for each in burst})
    assert burst[-1].lead >= 11 * 0.32 - 1e-6
    assert (burst[0].lead, after.lead, after.order) == (0, 0, 0)


def test_a_burst_holds_two_permits_and_waits_where_there_is_one():
    texts = [f"Now wait {n}." for n in range(6)]
    for limit, running in ((None, 2), (1, 1)):
        engine = EchoClient()
        with connected(engine, limit=limit) as client:
            client.create(*texts)
            client.wait(texts[running - 1], AUDIO)
            client.update()  # so every response has been read
            assert engine.running == running
            engine.released = True
            assert {client.wait(text)["status"] for text in texts} == {"completed"}


def test_a_playlist_passes_on_the_audio_that_will_be_played():
    playlist = Playlist()
    first, second, third, fourth = (playlist.add(speed) for speed in (1, 2, 1, 1))
    first.record_sent(5, now=0)
    second.record_sent(4, now=0)
    assert (first.deadline(1, 0, now=1).lead, third.deadline(0, 0, now=1).lead) == (4, 6)
    playlist.remove(second, is_whole=True, now=1)
    playlist.remove(first, is_whole=True, now=1)
    assert third.deadline(0, 0, now=2).lead == 5
    playlist.remove(third, is_whole=False, now=2)
    assert fourth.deadline(0, 0, now=2).lead == 0
    fourth.record_sent(10, now=2)
    playlist.remove(fourth, is_whole=True, now=2)
    assert [playlist.has_begun(now) for now in (3, 11, 13)] == [True, True, False]
    assert [fourth.is_active(now) for now in (3, 11)] == [True, False]


def test_responses_without_a_voice_keep_the_first_one(client, engine):
    client.update(**output(voice="default"))
    client.create("One.", "Two.")
    client.wait("Two.")
    assert [bool(reference) for reference, _ in clips(engine)] == [False, True]


def test_a_cancel_ends_one_response_whether_or_not_it_has_started(client, engine):
    texts = first, second, third, fourth = [f"Now wait {n}." for n in range(4)]
    client.create(*texts)
    client.wait(second, AUDIO)
    client.wait(fourth, "response.created")
    for text in (third, first):
        client.send("response.cancel", response_id=client.ids[text])
        assert client.wait(text)["status"] == "cancelled"
    engine.released = True
    assert client.wait(second)["status"] == client.wait(fourth)["status"] == "completed"
    assert third not in engine.texts and client.of(first)[-1]["type"] == DONE
    client.send("response.cancel", response_id=client.ids[first], event_id="mine")
    error = client.next("error")["error"]
    assert (error["code"], error["event_id"]) == ("response_cancel_not_active", "mine")


def test_a_cancel_without_an_id_frees_every_permit_for_the_next_response(engine):
    with connected(engine, limit=1) as client:
        client.create(STALLS, "Two.", "Three.")
        client.wait(STALLS, AUDIO)
        client.send("response.cancel")
        assert client.say("Next.")["status"] == "completed"
        assert {client.wait(text)["status"] for text in (STALLS, "Two.", "Three.")} == {"cancelled"}
    assert engine.texts == [STALLS, "Next."] and engine.deadlines[-1].lead == 0


def creating(**fields):
    return {"type": "response.create", "response": {"input": [message("Hi.")]} | fields}


def updating(**fields):
    return {"type": "session.update", "session": fields}


BAD = [
    ("{", "Invalid JSON"),
    ("[]", "JSON objects"),
    (b"\0", "must be text"),
    ({}, "None is not supported"),
    ({"type": ["response.create"]}, "is not supported"),
    ({"type": "input_audio_buffer.append", "audio": "AAAA"}, "takes no audio"),
    ({"type": "conversation.item.truncate"}, "holds no conversation"),
    ({"type": "conversation.item.create", "item": message("Hi.") | {"role": "system"}}, "only"),
    ({"type": "response.create"}, "no text to speak"),
    ({"type": "response.create", "response": 5}, "response: "),
    ({"type": "response.cancel", "response_id": []}, "response_id: "),
    (creating(input=[message(" ")]), "no text to speak"),
    (creating(input=[message(5)]), "content.0.text"),
    (creating(input=[{"role": "user", "content": [{"type": "input_audio"}]}]), "takes no audio"),
    (creating(input=[message("a" * 140_000)]), "131072 characters"),
    (creating(metadata={"a": 1}), "metadata.a"),
    (creating(output_modalities=["text"]), "must have audio"),
    (creating(extra_params={"cfg_value": 99}), "cfg_value"),
    (updating(type="transcription"), "session.type"),
    (updating(model="other"), "does not exist"),
    (updating(output_audio_format="g711_ulaw"), "belongs in audio.output.format"),
    (updating(**output(speed=2, voice="nobody")), "unknown voice 'nobody'"),
    (updating(**output(speed=9)), "speed"),
    (updating(**output(format={"type": "audio/pcm", "rate": 16_000})), "always 24000"),
]


def test_a_bad_event_gets_an_error_and_changes_nothing(client, engine):
    before = client.update()
    client.create(STALLS)
    client.wait(STALLS, AUDIO)
    for bad, cause in BAD:
        if isinstance(bad, bytes):
            client.socket.send_bytes(bad)
        else:
            client.socket.send_text(as_text(bad))
        error = client.next("error")["error"]
        assert cause in error["message"] and error["type"] == "invalid_request_error"
        assert error["event_id"] == ("x" if isinstance(bad, dict) else None)
    engine.released = True
    assert client.wait(STALLS)["status"] == "completed"
    assert client.update() == before and engine.texts == [STALLS]


def as_text(event):
    return event if isinstance(event, str) else json.dumps(event | {"event_id": "x"})


def test_each_way_that_a_response_ends():
    with connected(CuedClient({0: ["fails", "length"]})) as client:
        client.create("Unknown.", **output(voice="nobody"))
        client.create("Fails.", "Long.", "...", "Good.")
        unknown, failed, long, silent, good = map(
            client.wait, ("Unknown.", "Fails.", "Long.", "...", "Good.")
        )
    assert "unknown voice" in unknown["status_details"]["error"]["message"]
    assert (failed["status"], failed["status_details"]["error"]["type"]) == (
        "failed",
        "server_error",
    )
    assert long["status_details"] == {"type": "incomplete", "reason": "max_output_tokens"}
    assert silent["status"] == good["status"] == "completed" and not client.audio("...")


def test_max_output_tokens_counts_patches(client, engine):
    client.say("Hello.", max_output_tokens=3)
    assert engine.prompts[0].max_patches == 3


def test_messages_are_spoken_once_by_the_next_response_without_an_input(client, engine):
    for text in ("One.", "Two."):
        client.send("conversation.item.create", item=message(text))
        assert client.next("conversation.item.done")["item"]["content"][0]["text"] == text
    client.say("Aside.")
    client.send("response.create")
    assert client.next(DONE)["response"]["status"] == "completed"
    client.send("response.create")
    assert "no text" in client.next("error")["error"]["message"]
    assert " ".join(engine.texts).split() == ["Aside.", "One.", "Two."]


@pytest.mark.parametrize(
    ("module", "name", "limit", "cause"),
    [(realtime, "MAX_RESPONSES", 1, "1 responses"), (connection, "MAX_UNSPOKEN", 300, "unspoken")],
)
def test_what_a_socket_holds_is_bounded(client, engine, monkeypatch, module, name, limit, cause):
    monkeypatch.setattr(module, name, limit)
    client.create(STALLS, "Refused.")
    assert cause in client.next("error")["error"]["message"]
    engine.released = True
    assert client.wait(STALLS)["status"] == client.say("Next.")["status"] == "completed"


def test_leaving_ends_every_response(engine):
    with connected(engine) as client:
        client.create(STALLS, "Now wait too.", "Three.")
        client.wait("Now wait too.", AUDIO)
    until(lambda: not engine.running)
    assert len(engine.texts) == 2 and not client.service.synthesizer.admission.live_streams


def test_model_names():
    http = TestClient(app_on())
    for name in ("", "demo", "tts-1", "gpt-realtime-2025-08-28", "gpt-4o-mini-realtime-preview"):
        with http.websocket_connect(f"/v1/realtime?model={name}") as socket:
            assert socket.receive_json()["session"]["model"] == (name or "demo")
    with http.websocket_connect("/v1/realtime?model=other") as socket:
        assert socket.receive_json()["error"]["code"] == "model_not_found"
        with pytest.raises(WebSocketDisconnect):
            socket.receive_json()


def test_a_browser_sends_its_key_as_a_subprotocol():
    http = TestClient(app_on(api_keys=["sk-a.b"]))
    with http.websocket_connect(ROUTE, ["openai-insecure-api-key.sk-a.b", "realtime"]) as socket:
        assert socket.accepted_subprotocol == "realtime"
    with pytest.raises(WebSocketDisconnect):
        http.websocket_connect(ROUTE, ["realtime", "openai-insecure-api-key.sk-a"]).__enter__()
    scope = {"headers": [], "subprotocols": ["openai-insecure-api-key.k"]}
    take_keys(scope, is_cartesia=False)
    assert scope["headers"] == [(b"authorization", b"Bearer k")], "vLLM's own check reads it there"
