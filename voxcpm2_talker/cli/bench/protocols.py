"""The `protocols` scenario: first audio through each protocol, beside Cartesia's socket."""

import json
import random
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

from voxcpm2_talker.cli.bench.agent import CLAUSE, TURNS_PER_ROUND, VOICE
from voxcpm2_talker.cli.bench.jobs import make_job
from voxcpm2_talker.cli.bench.report.results import ProtocolLine
from voxcpm2_talker.cli.bench.targets.remote import Remote
from voxcpm2_talker.client.api import Client
from voxcpm2_talker.client.transport import READ_TIMEOUT
from voxcpm2_talker.errors import TalkerError

NAME = "protocols"
PCM = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}

# Connects and yields once, then speaks the text and yields at each chunk of its audio.
Turn = Callable[[str], Iterator[None]]


def require_wyoming() -> None:
    if find_spec("wyoming") is None:
        raise TalkerError("--wyoming-port needs the `wyoming` package: pip install wyoming")


def measure(server: Remote, rounds: int, wyoming_port: int | None) -> list[ProtocolLine]:
    """Returns the median times. Each text goes through every protocol, in a random order."""
    turns: dict[str, Turn] = {
        "Cartesia": partial(_cartesia, server.client),
        "Realtime": partial(_realtime, server.client),
    }
    if wyoming_port:
        turns["Wyoming"] = partial(_wyoming, server.client.host, wyoming_port)
    rng = random.Random()
    waits: dict[str, list[float]] = {name: [] for name in turns}
    count = rounds * TURNS_PER_ROUND
    for _ in range(1 + count):  # the first may design the voice
        text = make_job(CLAUSE, rng).text
        for name in rng.sample(list(turns), len(turns)):
            waits[name].append(_first_audio(turns[name](text)))
    return [
        ProtocolLine(server.name, name, count, statistics.median(seconds[1:]))
        for name, seconds in waits.items()
    ]


def _first_audio(turn: Iterator[None]) -> float:
    """Reads a whole turn, and returns the seconds from its text to its first audio."""
    next(turn)
    began = time.perf_counter()
    waits = [time.perf_counter() - began for _ in turn]
    if not waits:
        raise TalkerError("a turn had no audio")
    return waits[0]


def _cartesia(client: Client, text: str) -> Iterator[None]:
    with client.websocket("/tts/websocket") as ws:
        ws.ping().wait(READ_TIMEOUT)
        yield
        ws.send(json.dumps({"transcript": text, "voice": VOICE, "output_format": PCM}))
        while (event := json.loads(ws.recv(READ_TIMEOUT)))["type"] != "done":
            _check(event["type"] != "error", event)
            if event["type"] == "chunk":
                yield


def _realtime(client: Client, text: str) -> Iterator[None]:
    message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    response = {"input": [message], "audio": {"output": {"voice": VOICE}}}
    with client.websocket("/v1/realtime") as ws:
        ws.recv(READ_TIMEOUT)  # `session.created`
        yield
        ws.send(json.dumps({"type": "response.create", "response": response}))
        while (event := json.loads(ws.recv(READ_TIMEOUT)))["type"] != "response.done":
            _check(event["type"] != "error", event.get("error"))
            if event["type"] == "response.output_audio.delta":
                yield
        _check(event["response"]["status"] != "failed", event["response"]["status_details"])


def _wyoming(host: str, port: int, text: str) -> Iterator[None]:
    from wyoming.event import read_event, write_event  # a bare machine lacks the package
    from wyoming.ping import Ping
    from wyoming.tts import Synthesize, SynthesizeVoice

    try:
        with socket.create_connection((host, port), READ_TIMEOUT) as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            with sock.makefile("rb") as reader, sock.makefile("wb") as writer:
                write_event(Ping().event(), writer)
                event = read_event(reader)
                _check(event is not None and event.type == "pong", event)
                yield
                write_event(Synthesize(text, SynthesizeVoice(VOICE)).event(), writer)
                while (event := read_event(reader)) and event.type not in ("audio-stop", "error"):
                    if event.type == "audio-chunk":
                        yield
                _check(event is not None and event.type == "audio-stop", event)
    except OSError as error:
        raise TalkerError(f"Wyoming on port {port} of {host} failed: {error}") from error


def _check(is_good: bool, answer: Any) -> None:
    if not is_good:
        raise TalkerError(f"a turn failed, with the answer {answer!r:.300}")
