"""A book on a server that wants a key, is busy, restarts or redirects."""

import json
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler

import pytest
import soundfile

from tests.loopback import serving
from tests.sounds import speech, written
from voxcpm2_talker import Book, GenerationError, RequestError
from voxcpm2_talker.cli import main
from voxcpm2_talker.client import transport

KEY, HANG_UP = "a-key", 0
WAV = written(speech(48_000, 1), 48_000)


class Server(BaseHTTPRequestHandler):
    """It answers requests for speech with `statuses`, and then with speech."""

    statuses = asked = ()

    def do_GET(self):
        self.answer(200, json.dumps({"data": [{"id": "model"}]}).encode())

    def do_POST(self):
        self.asked.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
        if (status := self.statuses.pop(0) if self.statuses else 200) != HANG_UP:
            self.answer(status, WAV if status == 200 else b"its reason")

    def answer(self, status, content):
        self.send_response(status if self.headers["Authorization"] == f"Bearer {KEY}" else 401)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def server(monkeypatch):
    """Gives its URL, and the requests for speech that it has had."""
    monkeypatch.setattr(transport, "RETRY_SECONDS", 0)

    def start(*statuses):
        handler = type("Handler", (Server,), {"statuses": list(statuses), "asked": []})
        return held.enter_context(serving(handler)), handler.asked

    with ExitStack() as held:
        yield start


def test_the_key_comes_from_its_flag_or_the_environment(server, tmp_path, monkeypatch, capsys):
    command = ["say", "One.", f"--url={server()[0]}", f"-o={tmp_path}/a.wav"]
    monkeypatch.setenv("VLLM_API_KEY", "another")
    assert main(command) == 1 and "answered 401" in capsys.readouterr().err
    assert main([*command, f"--api-key={KEY}"]) == 0
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    assert main(command) == 0


@pytest.mark.parametrize("statuses", [[429] * 12, [HANG_UP, 502, 429, 503, 504]])
def test_a_busy_or_restarting_server_is_asked_for_the_same_segment_again(
    server, tmp_path, statuses
):
    url, asked = server(*statuses)
    Book("One.").record(tmp_path / "a.wav", url, api_key=KEY)
    assert asked == asked[:1] * (len(statuses) + 1)
    assert soundfile.info(tmp_path / "a.wav").duration == 1


@pytest.mark.parametrize(
    ("statuses", "cause"),
    [
        ([503] * 5, "answered 503: 'its reason'"),
        ([HANG_UP] * 5, "cannot reach"),
        ([500], "answered 500"),
        ([307], "answered 307"),
    ],
)
def test_it_gives_up_with_the_cause_and_follows_no_redirect(server, tmp_path, statuses, cause):
    url, asked = server(*statuses)
    with pytest.raises((GenerationError, RequestError), match=cause):
        Book("One.").record(tmp_path / "a.wav", url, api_key=KEY)
    assert [path for path, _ in asked] == ["/v1/audio/speech"] * len(statuses)
