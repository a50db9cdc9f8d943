"""The `agent` scenario: one call on Cartesia's WebSocket, whose every reply is interrupted."""

from __future__ import annotations

import json
import random
import statistics
import time
from typing import TYPE_CHECKING, Any

from voxcpm2_talker.cli.bench.jobs import Kind, make_job
from voxcpm2_talker.cli.bench.report.results import AgentLine
from voxcpm2_talker.cli.bench.targets.remote import NO_ANSWER, TIMEOUT, Remote
from voxcpm2_talker.errors import TalkerError

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

NAME, TURNS_A_ROUND, VOICE = "agent", 10, "alloy"
CLAUSE, REST = Kind(words=4, patches=1), Kind(words=30, patches=1)
TELEPHONE = {"container": "raw", "encoding": "pcm_mulaw", "sample_rate": 8000}


def measure(server: Remote, rounds: int) -> AgentLine:
    """HTTP and the socket take turns, so that both meet the same machine."""
    from websockets.exceptions import WebSocketException  # `make accept` runs without it

    rng = random.Random()
    try:
        with server.socket("/tts/websocket") as socket:
            turns = [_round(server, socket, rng) for _ in range(1 + rounds * TURNS_A_ROUND)]
    except (WebSocketException, *NO_ANSWER) as error:
        raise TalkerError(f"{server.name} failed in the agent scenario: {error}") from error
    columns = zip(*turns[1:], strict=True)  # the first may have designed the voice
    return AgentLine(server.name, len(turns) - 1, *map(statistics.median, columns))


def _round(server: Remote, socket: ClientConnection, rng: random.Random) -> list[float]:
    body = {"input": _clause(rng), "voice": VOICE, "response_format": "mulaw"}
    over_http = server.first_audio(body | {"stream_format": "audio"})
    first_audio, silence = _interrupted(socket, rng)
    after_cancel, _ = _interrupted(socket, rng)
    _begin(socket, name := str(rng.random()), _clause(rng), goes_on=False)
    _wait_for(socket, name, "done")  # so that the engine is idle for the next request over HTTP
    return [over_http, first_audio, silence, after_cancel]


def _interrupted(socket: ClientConnection, rng: random.Random) -> tuple[float, float]:
    """From the first clause to its audio, and from the cancel to the turn's last message."""
    name, clause, rest = str(rng.random()), _clause(rng), make_job(REST, rng).text
    began = time.perf_counter()
    _begin(socket, name, clause, goes_on=True)
    first_audio = _wait_for(socket, name, "chunk") - began
    for word in rest.split():
        _send(socket, name, {"transcript": f"{word} ", "continue": True})
    cancelled = _wait_for(socket, name, "chunk")
    _send(socket, name, {"cancel": True})
    return first_audio, _wait_for(socket, name, "done") - cancelled


def _clause(rng: random.Random) -> str:
    return make_job(CLAUSE, rng).text.replace(".", ", ")


def _begin(socket: ClientConnection, name: str, text: str, goes_on: bool) -> None:
    settings = {"voice": VOICE, "output_format": TELEPHONE, "add_timestamps": True}
    _send(socket, name, settings | {"transcript": text, "continue": goes_on})


def _send(socket: ClientConnection, name: str, fields: dict[str, Any]) -> None:
    socket.send(json.dumps({"context_id": name} | fields))


def _wait_for(socket: ClientConnection, name: str, kind: str) -> float:
    while (event := json.loads(socket.recv(TIMEOUT)))["type"] != "error":
        if (event["context_id"], event["type"]) == (name, kind):
            return time.perf_counter()
    raise TalkerError(f"a turn failed: {event.get('message')!r:.200}")
