"""The `agent` scenario: one call on Cartesia's WebSocket, in which replies are interrupted."""

from __future__ import annotations

import json
import random
import statistics
import time
from typing import TYPE_CHECKING, Any

from voxcpm2_talker.cli.bench.jobs import Kind, make_job
from voxcpm2_talker.cli.bench.report.results import AgentLine
from voxcpm2_talker.cli.bench.targets.remote import Remote
from voxcpm2_talker.client.transport import READ_TIMEOUT
from voxcpm2_talker.errors import TalkerError

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

NAME = "agent"
TURNS_PER_ROUND = 10
VOICE = "alloy"
CLAUSE = Kind(words=4, patches=1)
REST = Kind(words=30, patches=1)
TELEPHONE = {"container": "raw", "encoding": "pcm_mulaw", "sample_rate": 8000}


def measure(server: Remote, rounds: int) -> AgentLine:
    """Returns the median times. HTTP and the socket alternate, so both meet the same load."""
    rng = random.Random()
    with server.client.websocket("/tts/websocket") as socket:
        turns = [_round(server, socket, rng) for _ in range(1 + rounds * TURNS_PER_ROUND)]
    columns = zip(*turns[1:], strict=True)  # the first may have designed the voice
    return AgentLine(server.name, len(turns) - 1, *map(statistics.median, columns))


def _round(server: Remote, socket: ClientConnection, rng: random.Random) -> list[float]:
    body = {"input": _clause(rng), "voice": VOICE, "response_format": "mulaw"}
    over_http = server.first_audio(body | {"stream_format": "audio"})
    first_audio, silence = _interrupted(socket, rng)
    after_cancel, _ = _interrupted(socket, rng)
    context_id = str(rng.random())
    _begin(socket, context_id, _clause(rng), continues=False)
    _wait_for(
        socket, context_id, "done"
    )  # so that the engine is idle for the next request over HTTP
    return [over_http, first_audio, silence, after_cancel]


def _interrupted(socket: ClientConnection, rng: random.Random) -> tuple[float, float]:
    """Starts a turn and cancels it. Returns the seconds to first audio, and to silence."""
    context_id = str(rng.random())
    clause = _clause(rng)
    rest = make_job(REST, rng).text
    began = time.perf_counter()
    _begin(socket, context_id, clause, continues=True)
    first_audio = _wait_for(socket, context_id, "chunk") - began
    for word in rest.split():
        _send(socket, context_id, {"transcript": f"{word} ", "continue": True})
    cancelled = _wait_for(socket, context_id, "chunk")
    _send(socket, context_id, {"cancel": True})
    return first_audio, _wait_for(socket, context_id, "done") - cancelled


def _clause(rng: random.Random) -> str:
    return make_job(CLAUSE, rng).text.replace(".", ", ")


def _begin(socket: ClientConnection, context_id: str, text: str, continues: bool) -> None:
    settings = {"voice": VOICE, "output_format": TELEPHONE, "add_timestamps": True}
    _send(socket, context_id, settings | {"transcript": text, "continue": continues})


def _send(socket: ClientConnection, context_id: str, fields: dict[str, Any]) -> None:
    socket.send(json.dumps({"context_id": context_id} | fields))


def _wait_for(socket: ClientConnection, context_id: str, kind: str) -> float:
    """Waits for an event of this kind in this context, and returns its time of arrival."""
    while (event := json.loads(socket.recv(READ_TIMEOUT)))["type"] != "error":
        if (event["context_id"], event["type"]) == (context_id, kind):
            return time.perf_counter()
    raise TalkerError(f"a turn failed: {event.get('message')!r:.200}")
