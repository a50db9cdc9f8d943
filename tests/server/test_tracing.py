"""The spans that reach a collector through the real OTLP exporters."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from e2e.server import data_url
from tests.collector import PARENT, QUICKLY, TRACE, TRACEPARENT, collecting_http
from tests.oracle import LOW
from tests.server.drivers import DRIVERS, PATIENCE, serving
from tests.server.echo import EchoClient, until
from tests.server.host import CuedClient, app_on
from voxcpm2_talker.cli import main
from voxcpm2_talker.server.tracing.config import export_protocol

SPEECH = "/v1/audio/speech"
TEXT = "Marmalade for two."
KEY = "a-secret-key"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    for name, value in QUICKLY.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    with collecting_http() as collector:
        yield collector


@contextmanager
def posting(engine, endpoint):
    """Yields a client. After the block, the collector has every span."""
    app = app_on(engine, otlp_traces_endpoint=endpoint)
    yield TestClient(app)
    app.state.service.tracer.close(PATIENCE)


def outcomes(spans):
    return [(span.name, span.attributes["outcome"]) for span in spans]


@pytest.mark.parametrize("driver", DRIVERS)
def test_every_protocol_traces_its_turns_and_its_cancels(collector, driver):
    with serving(EchoClient(), otlp_traces_endpoint=collector.endpoint, api_keys=[KEY]) as host:
        client = driver(host, KEY)
        client.headers |= TRACEPARENT | {"X-Request-Id": "Marmalade"}
        with client:
            seconds = client.say(TEXT)
            client.begin("Please wait here.")
        until(lambda: len(collector.named("segment")) == 2 and not host.service.drain.calls)
        until(lambda: sum(s.is_server for s in collector.spans) == 2 - driver.is_a_socket)
    host.service.tracer.close(PATIENCE)
    calls = {span.id: span for span in collector.spans if span.is_server}
    for call in calls.values():
        assert call.attributes["caller"] == "key-1"
        assert call.parent == (PARENT if driver.has_headers else "")
    assert {s.trace for s in collector.spans} == {TRACE if driver.has_headers else call.trace}
    whole, cancelled = collector.named("speech")
    assert {whole.parent, cancelled.parent} == calls.keys()
    assert whole.attributes["characters"] == len(TEXT)
    assert whole.attributes["audio_seconds"] == pytest.approx(seconds, abs=1e-5)
    for turn, outcome in [(whole, "done"), (cancelled, "cancelled")]:
        assert turn.attributes["outcome"] == outcome
        stages = [(name, "done") for name in ("first_audio", "queue", "voice", "clip")]
        assert set(outcomes(collector.below(turn))) == {*stages, ("segment", outcome)}
    assert not any(span.is_error for span in collector.spans)
    assert not any(word.encode() in collector.raw for word in ("Marmalade", "wait", "alloy", KEY))


def test_a_clip_is_one_span_and_each_try_at_a_segment_is_another(collector):
    engine = CuedClient({0: ["is lost at once"], 1: ["length"]})
    body = {"input": "One two three four five six. " * 12, "ref_audio": data_url(LOW)}
    body["extra_params"] = {"segment_chars": 200}
    with posting(engine, collector.endpoint) as http:
        assert http.post(SPEECH, json=body).status_code == 200
    (call,) = collector.named(f"POST {SPEECH}")
    assert call.attributes["http.response.status_code"] == 200
    assert call.resource["service.name"] == "voxcpm2-talker"
    assert outcomes(collector.named("clip")) == [("clip", "done")]
    segments = collector.named("segment")
    assert len(segments) == len(engine.asked)
    tries = [
        (a["segment"], a["attempt"], a.get("finish_reason") or a["error.type"])
        for a in (span.attributes for span in segments)
    ]
    assert tries[:2] == [(0, 0, "ReplicaLostError"), (0, 0, "stop")]
    assert [each for each in tries if each[0] == 1] == [(1, 0, "length"), (1, 1, "stop")]
    assert [(s.is_error, s.events) for s in segments[:2]] == [(True, []), (False, ["first_chunk"])]


def test_an_error_is_shown_by_its_type_and_never_by_its_message(collector):
    with posting(CuedClient({0: ["fails at once"]}), collector.endpoint) as http:
        assert http.post(SPEECH, json={"input": TEXT}).status_code == 500
        assert http.post(SPEECH, json={"input": TEXT, "voice": "Marmalade"}).status_code == 400
        http.get("/health")
    assert [span.is_error for span in collector.spans if span.is_server] == [True, False]
    failed, refused = collector.named("speech")
    assert failed.is_error and failed.attributes["error.type"] == "GenerationError"
    assert ("segment", "failed") in outcomes(collector.below(failed))
    assert refused.attributes["outcome"] == "refused" and not refused.is_error
    assert b"planted" not in collector.raw and b"armalade" not in collector.raw


def test_the_standard_variables_need_no_flag(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint.removesuffix("/v1/traces"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "tenant=blue")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "speech")
    with posting(CuedClient(), None) as http:
        for traceparent in (f"00-{TRACE}-{PARENT}-00", "malformed"):  # the first is not sampled
            http.post(SPEECH, json={"input": TEXT}, headers={"traceparent": traceparent})
    (call,) = collector.named(f"POST {SPEECH}")
    assert (call.parent, call.resource["service.name"]) == ("", "speech")
    assert collector.headers["tenant"] == "blue"


@pytest.mark.parametrize("name", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none"])
def test_the_standard_variables_turn_it_off(monkeypatch, name):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1:4317")
    assert export_protocol(None) == "grpc"
    monkeypatch.setenv(*name.split("="))
    assert export_protocol(None) is None


def test_serve_refuses_an_unknown_protocol(monkeypatch, capsys):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    assert main(["serve", "demo", "--otlp-traces-endpoint", "http://127.0.0.1:4318"]) == 1
    assert "must be grpc or http/protobuf, not 'http/json'" in capsys.readouterr().err


OVER_GRPC = """
from tests.collector import PARENT, TRACEPARENT, collecting_grpc
from voxcpm2_talker.server.tracing.config import open_tracer

with collecting_grpc() as collector:
    tracer = open_tracer(collector.endpoint)
    tracer.start("/", "GET", TRACEPARENT).end()
    tracer.close(120)
assert [span.parent for span in collector.spans] == [PARENT]
"""


def test_the_flag_means_grpc_in_plain_text_as_in_vllm():
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", OVER_GRPC], cwd=root, check=True, timeout=300)


HUNG_COLLECTOR = """
import os, sys
from voxcpm2_talker.server.tracing.config import open_tracer

open_tracer(None).start("/", "GET", {}).child("speech").end()
assert not [name for name in sys.modules if name.startswith(("opentelemetry", "grpc"))]
for protocol in ("grpc", "http/protobuf"):
    os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] = protocol
    tracer = open_tracer(sys.argv[1])
    for _ in range(3000):  # more than the queue holds
        tracer.start("/", "GET", {}).end()
"""


def test_off_it_imports_nothing_and_a_hung_collector_holds_up_neither_spans_nor_the_exit():
    with socket.create_server(("127.0.0.1", 0)) as hung:
        endpoint = f"http://127.0.0.1:{hung.getsockname()[1]}"
        environment = os.environ | {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
        command = [sys.executable, "-c", HUNG_COLLECTOR, endpoint]
        subprocess.run(command, env=environment, check=True, timeout=300)
