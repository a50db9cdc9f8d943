"""Usage and traces on vllm-omni."""

import json
import uuid

import pytest

from e2e.server import ROUTE, from_wav, wait_for
from tests.collector import PARENT, TRACE, TRACEPARENT

TEXT = "Hello there."


def test_a_request_is_charged_logged_and_traced(demo):
    request_id = uuid.uuid4().hex
    headers = TRACEPARENT | {"X-Request-Id": request_id}
    before = demo.http.get("/v1/usage").json()
    answer = demo.http.post(ROUTE, json={"input": TEXT, "voice": "porter"}, headers=headers)
    seconds = len(from_wav(answer.content)) / 48_000
    after = demo.http.get("/v1/usage").json()

    def logged():
        lines = (demo.log_path.parent / "usage.jsonl").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if request_id in line]

    (line,) = wait_for(logged, "the line")
    assert (line["outcome"], line["characters"]) == ("done", len(TEXT))
    assert line["audio_seconds"] == pytest.approx(seconds, abs=1e-5)
    # An earlier test's client may have left only just now.
    assert after["audio_seconds"] - before["audio_seconds"] > seconds - 1e-5
    assert demo.metrics()["voxcpm2_caller_characters_total.anonymous"] >= len(TEXT)

    def traced():
        spans = [span for span in demo.collector.spans if span.trace == TRACE]
        return any(span.parent == PARENT for span in spans) and spans

    names = [span.name for span in wait_for(traced, "the call's span", seconds=300)]
    expected = f"POST {ROUTE}", "speech", "queue", "voice", "clip", "first_audio", "segment"
    assert sorted(names) == sorted(expected)
    assert {span.resource["service.name"] for span in demo.collector.spans} == {"voxcpm2-talker"}
    assert all(span.parent or span.is_server for span in demo.collector.spans)
