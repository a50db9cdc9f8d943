"""The benchmark against mock servers on loopback, which answer as various peers do."""

import itertools
import json
import socket
import struct
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import pytest

from tests.loopback import serving
from voxcpm2_talker.cli import main
from voxcpm2_talker.cli.bench import listeners, loads
from voxcpm2_talker.cli.bench.targets.remote import Remote

UNKNOWN = 0xFFFFFFFF


def wav(rate, channels, bits, seconds, extra=b""):
    frame = channels * bits // 8
    form = struct.pack("<HHIIHH", 3 if bits == 32 else 1, channels, rate, rate * frame, frame, bits)
    head = struct.pack("<4sI4s4sI", b"RIFF", UNKNOWN, b"WAVE", b"fmt ", 16) + form + extra
    return head + struct.pack("<4sI", b"data", UNKNOWN) + bytes(round(rate * seconds) * frame)


def peer(answer, asked):
    """Returns a handler whose `answer` maps a request's body to a status and bytes."""

    class Peer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append((self.path, self.headers["Authorization"], body))
            status, data = answer(body)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *args):
            pass

    return Peer


@pytest.fixture
def bench(tmp_path):
    def run(answer, *flags, path=""):
        asked = []
        out = tmp_path / "out.json"
        with serving(peer(answer, asked)) as url:
            quick = ["--scenarios=short", "--concurrency=1", "--rounds=2", f"--json={out}"]
            status = main(["bench", "--url", url + path, *quick, *flags])
        return status, json.loads(out.read_text())["lines"] if out.exists() else None, asked

    return run


@pytest.mark.parametrize(
    "data",
    [
        wav(24_000, 1, 16, 1.5),
        wav(48_000, 1, 16, 1.5),
        wav(44_100, 2, 32, 1.5),
        wav(8_000, 1, 16, 1.5, extra=b"LIST\x03\0\0\0abc\0"),
    ],
    ids=["24 kHz", "48 kHz", "stereo float", "with a list of odd length"],
)
def test_the_rate_is_read_from_the_answer(bench, data):
    status, (line,), _ = bench(lambda body: (200, data))
    figures = line["figures"]
    seconds = figures["audio_per_second"]["median"] / figures["requests_per_second"]["median"]
    assert (status, seconds) == (0, pytest.approx(1.5))
    assert (figures["peak_memory_bytes"], line["share_of_limit"]) == (None, None)


@pytest.mark.parametrize("path", ["/", "/v1", "/v1/audio/speech"])
def test_the_warm_up_is_sent_but_not_counted(bench, path):
    answer = 200, wav(16_000, 1, 16, 0.1)
    _, (line,), asked = bench(lambda body: answer, "--api-key=k", "--scenarios=cloned", path=path)
    assert {(route, key) for route, key, _ in asked} == {("/v1/audio/speech", "Bearer k")}
    assert [body["max_new_tokens"] for _, _, body in asked] == [3, 3, 20, 20]
    assert asked[-1][2]["ref_audio"].startswith("data:audio/wav;base64,UklGR")
    assert line["figures"]["requests"] == 2


def test_only_a_text_that_our_server_would_cut_asks_to_stay_whole(bench):
    _, _, asked = bench(lambda body: (200, wav(8_000, 1, 16, 0.1)), "--scenarios=short,deep")
    extras = [body.get("extra_params") for _, _, body in asked]
    assert extras == [None] * 3 + [{"segment_chars": 0}] * 2


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, b"no key\x1b[2J"), "answered 401: 'no key\\x1b[2J'"),
        ((307, b""), "answered 307"),
        ((200, b"\xff\xfb mp3 perhaps"), "not a wav"),
        ((200, wav(0, 1, 16, 0)), "not a wav"),
        ((200, wav(8_000, 1, 16, 0)), "no audio came"),
    ],
)
def test_a_server_that_gives_no_speech_is_named_with_its_answer(bench, capsys, answer, cause):
    status, lines, asked = bench(lambda body: answer)
    assert (status, lines, len(asked)) == (1, None, 1)
    assert cause in capsys.readouterr().err


def test_a_failure_voids_its_line_and_keeps_the_others(bench, capsys):
    def answer(body):
        return (500, b"too long") if len(body["input"]) > 150 else (200, wav(8_000, 1, 16, 1))

    status, (long, short), _ = bench(answer, "--scenarios=long,short")
    assert (status, long["figures"], len(long["errors"]), short["errors"]) == (1, None, 2, [])
    printed = capsys.readouterr().out
    assert "2 failed, first with ServerError" in printed and "answered 500: 'too long'" in printed


def test_a_429_is_sent_again_and_is_no_failure(bench, monkeypatch):
    monkeypatch.setattr("voxcpm2_talker.client.transport.RETRY_SECONDS", 0)
    answers = itertools.cycle([(429, b"busy"), (200, wav(8_000, 1, 16, 1))])
    status, (line,), asked = bench(lambda body: next(answers))
    assert (status, line["figures"]["requests"]) == (0, 2) and asked[::2] == asked[1::2]


def test_a_port_that_is_closed(capsys):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        assert main(["bench", "--url", f"http://127.0.0.1:{ours.getsockname()[1]}"]) == 1
    assert "cannot reach http://127.0.0.1" in capsys.readouterr().err


def choppy_server(max_streams):
    """Returns a handler that admits `max_streams`, which stutter beside a request of 100 steps."""
    lock = threading.Lock()
    streams = []
    heavy = []

    class Server(peer(None, [])):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "stream_format" not in body:
                heavy[:] = [body] * (body.get("extra_params") == {"inference_timesteps": 100})
                self.speak(0.05)
            elif self.is_admitted():
                is_choppy = heavy and body["max_new_tokens"] == 20
                self.speak(1 if body["max_new_tokens"] == 60 else 0, 1.5 if is_choppy else 0)
            else:
                self.send_error(429)

        def is_admitted(self):
            with lock:
                streams.extend([self][: max_streams - len(streams)])
                return self in streams

        def speak(self, wait, silence=0):
            with suppress(OSError):
                self.send_response(200)
                self.end_headers()
                time.sleep(wait)
                self.wfile.write(wav(8000, 1, 16, 0.5))
                time.sleep(silence)
                self.wfile.write(bytes(16 * bool(silence)))
            with lock, suppress(ValueError):
                streams.remove(self)

    return Server


def test_listeners_finds_the_load_that_makes_a_gap_and_the_max_streams(monkeypatch):
    monkeypatch.setattr(listeners, "CALLS_PER_ROUND", 1)
    monkeypatch.setattr(listeners, "RETRYING_CLIENTS", 0)
    monkeypatch.setattr(listeners, "BUFFERED_REQUESTS", 2)
    monkeypatch.setattr(loads, "SETTLING_SECONDS", 0.3)
    with serving(choppy_server(max_streams=2)) as url:
        table = listeners.measure(Remote(url, None), rounds=1, together=1)
    assert {line.beside for line in table.lines if line.silences} == {"3 requests of 100 steps"}
    assert table.streams_without_a_gap == 2
