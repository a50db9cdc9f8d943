"""What each request is charged, in `/v1/usage`, the usage log and the metrics."""

import asyncio
import base64
import io
import json
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

import httpx
import numpy as np
import pytest
import soundfile
from prometheus_client import REGISTRY
from wyoming.tts import Synthesize, SynthesizeVoice

from tests.server import drivers
from tests.server.drivers import DRIVERS, PATIENCE, VOICE, RefusedError, serving
from tests.server.echo import RAW, EchoClient, until
from tests.server.host import CuedClient, app_on
from voxcpm2_talker.inputs.request import Caller
from voxcpm2_talker.server import spool
from voxcpm2_talker.server.protocols.replies import BLOCK
from voxcpm2_talker.server.usage.accounts import MAX_NAMED_CALLERS, Accounts, Record

SPEECH = "/v1/audio/speech"
KEYS = {"key-1": "first-secret", "key-2": "second-secret"}
TEXT = "Marmalade for two."
STALLS = "Please wait here."
FIELDS = "time request_id index caller route outcome characters audio_seconds"


@contextmanager
def metered(tmp_path, engine=None, **settings):
    """Serves with a usage log. After the block, `host.lines` has the log."""
    path = tmp_path / "usage.jsonl"
    with serving(engine or EchoClient(), usage_log=path, **settings) as host:
        options = {"timeout": PATIENCE, "trust_env": False, "verify": False}
        with httpx.Client(base_url=host.url, **options) as host.http:
            yield host
        until(lambda: not host.service.drain.calls)
    host.service.close()
    host.log = path.read_text()
    host.lines = [json.loads(line) for line in host.log.splitlines()]


def charges(host):
    return [(line["outcome"], line["characters"], line["audio_seconds"]) for line in host.lines]


def bearer(name):
    return {"Authorization": f"Bearer {KEYS[name]}"}


def seconds_of(wav):
    return soundfile.info(io.BytesIO(wav)).duration


def message(text):
    return {"input": [{"role": "user", "content": [{"type": "input_text", "text": text}]}]}


def leave_while_it_stalls(driver, host, key):
    """Returns the audio that a client had when it left. The engine makes only one chunk."""
    with driver(host, key) as client:
        return len(next(client.chunks(STALLS))) / 2 / client.sample_rate


def say(driver, host, key):
    with driver(host, key) as client:
        return client.say(TEXT)


def test_usage_adds_up_to_the_audio_that_was_sent_under_mixed_load(tmp_path):
    jobs = [
        (act, driver, "key-1" if driver is drivers.Wyoming else name)
        for name in KEYS
        for driver in DRIVERS
        for act in (say, leave_while_it_stalls, say)
    ]
    counter = "voxcpm2_caller_audio_seconds_total", {"caller": "key-2"}
    before = REGISTRY.get_sample_value(*counter) or 0
    with metered(tmp_path, api_keys=list(KEYS.values())) as host:
        with ThreadPoolExecutor(len(jobs)) as pool:
            received = list(pool.map(lambda job: job[0](job[1], host, KEYS[job[2]]), jobs))
        until(lambda: not host.service.drain.calls)
        reports = {name: host.http.get("/v1/usage", headers=bearer(name)).json() for name in KEYS}
        assert host.http.get("/v1/usage").status_code == 401
    for name, report in reports.items():
        own = [(job[0], got) for job, got in zip(jobs, received, strict=True) if job[2] == name]
        expected = {
            "requests": len(own),
            "characters": sum(len(TEXT if act is say else STALLS) for act, _ in own),
            "audio_seconds": pytest.approx(sum(got for _, got in own), abs=1e-4),
        }
        assert {field: report[field] for field in expected} == expected
        assert reports["key-1"]["callers"][name] == expected
        lines = [line for line in host.lines if line["caller"] == name]
        assert sum(line["audio_seconds"] for line in lines) == expected["audio_seconds"]
    gained = REGISTRY.get_sample_value(*counter) - before
    assert gained == pytest.approx(reports["key-2"]["audio_seconds"])
    ends = Counter((line["route"], line["outcome"]) for line in host.lines)
    routes = SPEECH, f"{SPEECH}/stream", "/tts/websocket", "/v1/realtime", "wyoming"
    assert ends == {(r, o): n for r in routes for o, n in [("done", 4), ("cancelled", 2)]}
    assert all(list(line) == FIELDS.split() for line in host.lines)
    assert datetime.fromisoformat(host.lines[0]["time"]).tzname() == "UTC"
    assert not any(word in host.log for word in ("Marmalade", "wait", "secret", VOICE))


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_failure_is_charged_its_audio_and_a_refusal_nothing(tmp_path, driver):
    with metered(tmp_path, CuedClient({0: ["fails", "is refused"]})) as host:
        audio = []
        for _ in range(2):
            with driver(host) as client, pytest.raises(RefusedError):
                for chunk in client.chunks(TEXT):
                    audio.append(len(chunk) / 2 / client.sample_rate)
            until(lambda: not host.service.drain.calls)
        assert host.http.get("/v1/usage").json()["requests"] == 1
    assert audio
    seconds = pytest.approx(sum(audio), abs=1e-5)
    assert charges(host) == [("failed", len(TEXT), seconds), ("refused", 0, 0)]


def test_a_buffered_reply_is_charged_after_speed_by_the_time_that_it_has_arrived(tmp_path):
    with metered(tmp_path) as host:
        seconds = []
        for speed in (1, 2):
            body = {"input": TEXT, "speed": speed, "sample_rate": 16_000}
            seconds.append(seconds_of(host.http.post(SPEECH, json=body).content))
            charged = host.http.get("/v1/usage").json()["audio_seconds"]
            assert charged == pytest.approx(sum(seconds))
    assert seconds[1] < 0.7 * seconds[0]
    assert [line["outcome"] for line in host.lines] == ["done", "done"]


def leaving_after(blocks, engine, path, body, tmp_path):
    """Posts to the app, and leaves after so many large blocks. Returns the log and the bytes."""
    app = app_on(engine, usage_log=tmp_path / "usage.jsonl")
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
    scope["headers"] = [(b"content-type", b"application/json")]
    incoming = [{"type": "http.request", "body": json.dumps(body).encode()}]
    sent = []

    async def post():
        has_left = asyncio.Event()

        async def receive():
            if incoming:
                return incoming.pop()
            await has_left.wait()
            return {"type": "http.disconnect"}

        async def send(message):
            is_large = len(message.get("body", b"")) > 1000
            if is_large and len(sent) == blocks:
                has_left.set()
                await asyncio.Event().wait()
            if is_large:
                sent.append(message["body"])

        await app(scope, receive, send)

    asyncio.run(post())
    app.state.service.close()
    return [json.loads(x) for x in (tmp_path / "usage.jsonl").read_text().splitlines()], sent


@pytest.mark.parametrize("blocks", [0, 1])
def test_a_buffered_reply_is_charged_only_as_far_as_it_was_sent(tmp_path, blocks):
    engine = CuedClient(patch=np.full(BLOCK // 2, 0.1, np.float32))
    body = {"input": TEXT, "response_format": "pcm"}
    (line,), sent = leaving_after(blocks, engine, SPEECH, body, tmp_path)
    assert (line["outcome"], line["characters"]) == ("cancelled", len(TEXT))
    assert line["audio_seconds"] == pytest.approx(len(b"".join(sent)) / 2 / 48_000)
    assert len(sent) == blocks


def test_the_items_that_a_batch_never_sent_are_charged_no_audio(tmp_path):
    body = {"items": [{"input": TEXT}] * 3}
    lines, (sent,) = leaving_after(1, EchoClient(), f"{SPEECH}/batch", body, tmp_path)
    assert [(line["index"], line["outcome"], line["audio_seconds"]) for line in lines] == [
        (0, "done", pytest.approx(seconds_of(base64.b64decode(sent)))),
        (1, "cancelled", 0),
        (2, "cancelled", 0),
    ]


def test_each_item_of_a_batch_is_a_request(tmp_path):
    items = [{"input": TEXT}, {"input": TEXT, "voice": "nobody"}, {"input": " "}]
    with metered(tmp_path) as host:
        answer = host.http.post(f"{SPEECH}/batch", json={"items": items})
    host.lines.sort(key=lambda line: line["index"])
    seconds = seconds_of(base64.b64decode(answer.json()["results"][0]["audio_data"]))
    assert charges(host) == [("done", len(TEXT), pytest.approx(seconds)), *[("refused", 0, 0)] * 2]
    assert {line["request_id"] for line in host.lines} == {answer.headers["X-Request-Id"]}


def test_a_reply_that_cannot_be_kept_has_failed_and_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(spool, "MAX_BYTES_ON_DISK", 20_000)
    with metered(tmp_path) as host:
        assert host.http.post(SPEECH, json={"input": TEXT}).status_code == 507
        with drivers.OmniSocket(host) as client, pytest.raises(RefusedError):
            client.send(type="session.config", response_format="pcm")
            client.say(TEXT)
    assert charges(host) == [("failed", 0, 0)] * 2


def test_buffered_sentences_and_cartesias_files_are_charged(tmp_path):
    with metered(tmp_path) as host:
        with drivers.OmniSocket(host) as client:
            client.send(type="session.config", response_format="pcm")
            seconds = [client.say("One. Two.")]
        wav = {"transcript": "One. Two.", "output_format": RAW | {"container": "wav"}}
        seconds.append(seconds_of(host.http.post("/tts/bytes", json=wav).content))
    assert charges(host) == [("done", 9, pytest.approx(each)) for each in seconds]


def test_a_turn_that_is_cancelled_by_a_message_is_charged_before_its_ending(tmp_path):
    with metered(tmp_path) as host, drivers.Realtime(host) as client:
        for _ in range(3):  # the last one waits, and never starts
            client.send(type="response.create", response=message(STALLS))
        events = []
        while Counter(e["type"] for e in events)["response.created"] < 3:
            events.append(client.receive())
        client.send(type="response.cancel")
        while Counter(e["type"] for e in events)["response.done"] < 3:
            events.append(client.receive())
        report = host.http.get("/v1/usage").json()
    deltas = (e["delta"] for e in events if e["type"] == "response.output_audio.delta")
    seconds = sum(len(base64.b64decode(delta)) for delta in deltas) / 2 / client.sample_rate
    assert (report["requests"], report["characters"]) == (3, 3 * len(STALLS))
    assert report["audio_seconds"] == pytest.approx(seconds, abs=1e-5)
    assert [line["outcome"] for line in host.lines] == ["cancelled"] * 3


def test_what_is_refused_before_it_has_a_session_has_a_line(tmp_path):
    with metered(tmp_path) as host:
        assert host.http.post(SPEECH, json={"voice": VOICE}).status_code == 400
        assert host.http.get("/v1/audio/voices/nobody/audio").is_error  # it is no speech
        with drivers.Cartesia(host) as client:
            client.send(transcript=TEXT)
            assert client.receive()["type"] == "error"
            client.send(transcript="", output_format=RAW)  # nor is an empty turn
            assert client.receive()["type"] == "done"
        with drivers.Realtime(host) as client, pytest.raises(RefusedError):
            client.say(" ")
        with drivers.Wyoming(host) as client, pytest.raises(RefusedError):
            client.client.send(Synthesize(" ", SynthesizeVoice(VOICE)))
            client.receive()
    assert charges(host) == [("refused", 0, 0)] * 4
    routes = {SPEECH, "/tts/websocket", "/v1/realtime", "wyoming"}
    assert {line["route"] for line in host.lines} == routes


def test_a_clients_request_id_is_logged_only_if_it_is_a_uuid(tmp_path):
    given = str(uuid.uuid4())
    with metered(tmp_path) as host:
        for name in (given, "Marmalade"):
            host.http.post(SPEECH, json={"input": TEXT}, headers={"X-Request-Id": name})
    assert [line["request_id"][:7] for line in host.lines] == [given[:7], "sha256:"]
    assert "Marmalade" not in host.log


def test_only_an_administrator_sees_others_and_the_metrics_name_few_callers():
    accounts = Accounts()
    names = [f"many-{n}" for n in range(MAX_NAMED_CALLERS + 2)]
    counter = "voxcpm2_caller_characters_total"
    before = REGISTRY.get_sample_value(counter, {"caller": "(others)"}) or 0
    for name in names:
        accounts.add(Record("id", 0, name, SPEECH, "done", 5, 0.5))
    assert REGISTRY.get_sample_value(counter, {"caller": "(others)"}) == before + 10
    assert REGISTRY.get_sample_value(counter, {"caller": names[-1]}) is None
    report = accounts.report_for(Caller(names[-1]))
    del report["since"]
    assert report == {"caller": names[-1], "characters": 5, "audio_seconds": 0.5, "requests": 1}
    assert list(accounts.report_for(Caller("boss", is_admin=True))["callers"]) == names


def test_callers_of_a_key_file_see_only_their_own_and_a_limit_is_a_refusal(tmp_path, keys):
    options = {"ann": ["--chars-per-minute", "2"], "bob": [], "boss": ["--admin"]}
    own = {name: {"Authorization": f"Bearer {keys.add(name, *x)}"} for name, x in options.items()}
    with metered(tmp_path, key_file=keys.path, wyoming_caller="bob") as host:
        for text, status in [(TEXT, 200), (TEXT, 429)]:
            answer = host.http.post(SPEECH, json={"input": text}, headers=own["ann"])
            assert answer.status_code == status
        reports = {name: host.http.get("/v1/usage", headers=own[name]).json() for name in own}
        assert host.http.get("/metrics", headers=own["bob"]).status_code == 403
    assert [report["characters"] for report in reports.values()] == [len(TEXT), 0, 0]
    assert "callers" not in reports["ann"] and "ann" not in str(reports["bob"])
    assert reports["boss"]["callers"]["ann"]["requests"] == 1
    assert [line["outcome"] for line in host.lines] == ["done", "refused"]
