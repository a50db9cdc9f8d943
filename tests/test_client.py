"""The client against mock servers on loopback that are busy, restart, redirect or stall."""

import asyncio
import io
import json
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler

import pytest

from tests.loopback import serving
from voxcpm2_talker import GenerationError, RequestError, TalkerError
from voxcpm2_talker.client import transport
from voxcpm2_talker.client.api import (
    AsyncClient,
    Client,
    Fingerprint,
    FormFile,
    SpeechResponse,
    Voices,
)
from voxcpm2_talker.client.errors import BadAnswerError, BusyError, UnreachableError
from voxcpm2_talker.solver import SolverSettings

DISCONNECT, TRUNCATE = "disconnect", "truncate"
BODY = {"input": "One."}


async def speech_from(url):
    return await AsyncClient(url).run(lambda remote: remote.speech(BODY), attempts=5)


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """Starts a server that answers with `statuses` and then 200. Returns its URL and requests."""
    monkeypatch.setattr(transport, "RETRY_SECONDS", 0)

    def start(*statuses, content=b"content", headers=None):
        waiting = list(statuses)
        requests = []

        class Handler(Quiet):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                requests.append(self)
                status = waiting.pop(0) if waiting else 200
                if status == DISCONNECT:
                    return
                self.send_response(200 if status == TRUNCATE else status)
                self.send_header("Content-Length", len(content) + (status == TRUNCATE))
                for name, value in (headers or {}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_DELETE = do_GET

        return stack.enter_context(serving(Handler)), requests

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("url", ["127.0.0.1:80", "ftp://a", "http://", "http://a:b", "http://a..b"])
def test_a_bad_url_is_refused_at_once(url):
    for kind in (Client, AsyncClient):
        with pytest.raises(TalkerError, match="must look like"):
            kind(url)


def test_a_key_with_a_line_break_is_refused_and_not_shown():
    with pytest.raises(TalkerError, match="control character") as caught:
        Client("http://127.0.0.1:8000", "secret\n")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("path", ["/tts", "/tts/", "/tts/v1/", "/tts/v1/audio/speech"])
def test_speech_goes_under_the_root_path_with_the_key_and_the_fingerprint(server, path):
    url, requests = server(headers={"X-Finish-Reason": "length"})
    assert Client(url + path, "k").speech(BODY, "abc") == SpeechResponse(b"content", "length")
    (request,) = requests
    assert (request.path, json.loads(request.body)) == ("/tts/v1/audio/speech", BODY)
    assert request.headers["Authorization"] == "Bearer k"
    assert request.headers["X-Expected-Fingerprint"] == "abc"


def test_a_password_in_the_url_is_sent_but_never_shown(server):
    url, requests = server(401)
    with pytest.raises(RequestError, match=f"^{url} answered 401"):
        Client(url.replace("//", "//a:b%40@")).version()
    assert requests[0].headers["Authorization"] == "Basic YTpiQA=="


def test_no_proxy_is_used_and_no_redirect_is_followed(server, monkeypatch):
    other, other_requests = server()
    monkeypatch.setenv("http_proxy", other)
    monkeypatch.setenv("no_proxy", "")
    url, _ = server(307, headers={"Location": other})
    with pytest.raises(RequestError, match="answered 307"):
        Client(url, "k").speech(BODY)
    assert other_requests == []


@pytest.mark.parametrize(("status", "kind"), [(412, RequestError), (500, GenerationError)])
@pytest.mark.parametrize("content", [b'{"error": {"message": "why\\u001b"}}', b"why\x1b"])
def test_an_error_has_the_status_and_the_message(server, status, kind, content):
    url, _ = server(status, content=content)
    with pytest.raises(kind) as caught:
        Client(url).speech(BODY)
    assert caught.value.status == status
    assert str(caught.value) == f"{url} answered {status}: 'why\\x1b'"


def test_a_refusal_that_comes_before_the_upload_has_ended_is_reported():
    class Handler(Quiet):
        def do_POST(self):
            self.send_error(413)

    with serving(Handler) as url, pytest.raises(RequestError, match="answered 413"):
        recording = FormFile(io.BytesIO(bytes(30 << 20)), "a.wav", "audio/wav", 30 << 20)
        Client(url).add_voice({"name": "a"}, recording)


def test_the_json_routes(server):
    answer = {"data": [{"id": "m"}], "voices": ["a"], "uploaded_voices": [{"name": "A"}]}
    answer |= {"fingerprint": "abc", "solver_settings": {"cfg_value": 1.5}}
    url, requests = server(404, content=json.dumps(answer).encode())
    remote = Client(url)
    assert remote.fingerprint() is None
    assert remote.models() == [{"id": "m"}]
    assert remote.version() == answer
    assert remote.voices() == Voices(["a"], [{"name": "A"}])
    assert remote.fingerprint("a b") == Fingerprint("abc", SolverSettings(cfg_value=1.5))
    assert requests[-1].path == "/v1/audio/fingerprint?voice=a+b"


@pytest.mark.parametrize("content", [b"<html>", b"[]", b'{"data": []}', b'{"data": [{}]}'])
def test_another_kind_of_server_is_named(server, content):
    with pytest.raises(BadAnswerError, match="does not answer as a speech server"):
        Client(server(content=content)[0]).models()


@pytest.mark.parametrize("statuses", [[429] * 12, [DISCONNECT, 502, 429, TRUNCATE, 504]])
def test_speech_outlasts_a_busy_or_restarting_server(server, statuses):
    url, requests = server(*statuses)
    assert asyncio.run(speech_from(url)).audio == b"content"
    assert [json.loads(request.body) for request in requests] == [BODY] * (len(statuses) + 1)


@pytest.mark.parametrize(
    ("statuses", "cause"),
    [([503] * 5, "answered 503"), ([DISCONNECT] * 5, "cannot reach"), ([500], "answered 500")],
)
def test_speech_gives_up_with_the_cause(server, statuses, cause):
    url, requests = server(*statuses)
    with pytest.raises(GenerationError, match=cause):
        asyncio.run(speech_from(url))
    assert len(requests) == len(statuses)


def test_a_429_is_not_waited_out_beyond_the_timeout(server):
    remote = Client(server(429, headers={"Retry-After": "60"})[0])
    with pytest.raises(BusyError) as caught:
        remote.retry(remote.version, timeout=59)
    assert caught.value.retry_after == 60


def test_a_closed_port_is_unreachable():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(UnreachableError, match="cannot reach"):
            asyncio.run(AsyncClient(f"http://127.0.0.1:{ours.getsockname()[1]}").run(Client.models))


def test_many_calls_run_at_once_and_cancelling_them_closes_their_connections():
    calls = 40  # more than asyncio's own pool has threads
    arrived = threading.Semaphore(0)
    left = threading.Semaphore(0)

    class Handler(Quiet):
        def do_POST(self):
            arrived.release()
            self.rfile.read()  # until the client closes its end
            left.release()

    async def start_and_cancel(url):
        tasks = []
        for _ in range(calls):
            tasks.append(asyncio.create_task(speech_from(url)))
            assert await asyncio.to_thread(arrived.acquire, timeout=30)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    with serving(Handler) as url:
        asyncio.run(start_and_cancel(url))
        assert all(left.acquire(timeout=30) for _ in range(calls))
