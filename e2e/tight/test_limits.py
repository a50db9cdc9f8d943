"""Limits on bodies and on the queue, and generations that end at a limit."""

import json
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.server import KEY, ROUTE
from e2e.tight.conftest import PAGE
from e2e.traffic import LONG
from tests.oracle import LOW, assert_same_audio

JSON = {"content-type": "application/json"}
ENDINGS = [({"text": "Hi", "seed": 0, "max_new_tokens": 2}, "length"), (LONG, "stop")]


@pytest.mark.parametrize(
    ("path", "limit"), [(ROUTE, 128), ("/v1/audio/voices", 512), ("/tokenize", 1)]
)
def test_a_body_that_is_declared_too_large_is_refused_unread(tight, path, limit):
    with socket.create_connection(("127.0.0.1", tight.port), timeout=60) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
        head += "Content-Type: multipart/form-data; boundary=x\r\n" if "voices" in path else ""
        head += f"Origin: {PAGE}\r\n"
        head += f"Connection: close\r\nContent-Length: {(limit << 20) + 1}\r\n\r\n"
        connection.sendall(head.encode())
        answer = connection.makefile().read()
    assert answer.startswith("HTTP/1.1 413") and f"limit of {limit} MiB" in answer
    assert "access-control-allow-origin" in answer, "a page must be able to read it"


def test_a_body_of_no_stated_length_is_counted(tight):
    response = tight.http.post("/tokenize", content=iter([b" " * 65_536] * 17), headers=JSON)
    assert response.status_code == 413


def test_a_body_of_millions_of_values_is_not_parsed(tight):
    response = tight.post("Hi", unknown=[[]] * 300_000)
    assert response.status_code == 413 and "500,000" in response.text


def test_a_full_queue_refuses_the_newcomers_and_serves_the_rest(tight, solo):
    request = {"text": "Queued", "seed": 0, "inference_timesteps": 100, "max_new_tokens": 4}
    with tight.counting() as gained, ThreadPoolExecutor(40) as pool:
        responses = list(pool.map(lambda _: tight.post(**request), range(40)))
    statuses = Counter(response.status_code for response in responses)
    assert statuses.keys() == {200, 429} and statuses[200] >= 24
    assert gained["refusals_total.queue_full"] == statuses[429]
    assert all("limit of 24 requests" in r.text for r in responses if r.status_code == 429)
    assert_same_audio(tight.speak(**request), solo(request))


@pytest.mark.parametrize(("sent", "reason"), ENDINGS)
def test_a_header_or_the_last_event_says_how_a_generation_ended(tight, sent, reason):
    assert tight.post(**sent).headers["x-finish-reason"] == reason
    *_, last = tight.post(**sent, stream_format="sse").text.strip().splitlines()
    done = json.loads(last.removeprefix("data: "))
    assert (done["type"], done["finish_reason"]) == ("speech.audio.done", reason)


def test_a_generation_that_will_not_stop_is_capped_by_its_text_and_reported(tight):
    """With this seed the tiny checkpoint runs on, as the real one does after a wrong transcript."""
    options = {"ref_audio": LOW, "ref_text": "Wrong. ", "cfg_value": 0.5, "seed": 0}
    start = len(tight.log)
    with tight.counting() as gained:
        response = tight.post("a", response_format="pcm", **options)
    assert len(response.content) == 2 * 7680 * (6 * 2 + 10)
    assert response.headers["x-finish-reason"] == "length"
    assert gained["takes_total.length"] == 1
    assert "ended at its limit, 22 patches" in tight.log[start:]
