"""The `listeners` scenario: underruns of live streams beside other work, and how many fit."""

import itertools
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median

from voxcpm2_talker.cli.bench import loads
from voxcpm2_talker.cli.bench.figures import stalls
from voxcpm2_talker.cli.bench.jobs import KINDS, Job, Kind, make_job
from voxcpm2_talker.cli.bench.report.results import ListenerLine, ListenerTable
from voxcpm2_talker.cli.bench.targets.remote import Remote
from voxcpm2_talker.cli.bench.traffic import Timing
from voxcpm2_talker.client.errors import BusyError

NAME = "listeners"
BUFFER_SECONDS = 0.2
CALLS_PER_ROUND = 3
RETRYING_CLIENTS = 40
BUFFERED_REQUESTS = 32
SUSTAINED = Kind(words=10, patches=60)
LONG_TEXT = Kind(words=12, patches=0)
SEGMENT_CHARS = 24
MAX_FIRST_AUDIO_SECONDS = 10  # a load gets no more calls once one has waited this long


def measure(server: Remote, rounds: int, together: int) -> ListenerTable:
    """Runs the scenario. In one of its lines, `together` streams start at once."""
    _stream(server, _job(KINDS["short"]))  # the warm-up
    lines = [_line("nothing", list(_calls(server, rounds)))]
    lines += [_beside(server, name, rounds) for name in loads.LOADS]
    lines.append(
        _line(f"{RETRYING_CLIENTS} clients that retry", _with_retrying_clients(server, rounds))
    )
    if together > 1:
        group = [timing for _ in range(rounds) for timing in _at_once(server, together)]
        lines.append(_line(f"{together - 1} other live streams", group))
    rate = median(_throughput(server) for _ in range(rounds))
    return ListenerTable(server.name, lines, _max_streams(server), rate)


def _job(kind: Kind) -> Job:
    return make_job(kind, random.Random())


def _stream(server: Remote, job: Job, admitted: list[Timing] | None = None) -> Timing:
    """Plays one stream and returns its timing.

    The timing joins `admitted` at its first audio, so that it counts even if it is cut off.
    """
    timing = Timing(time.perf_counter())
    for seconds in server.stream(job, retry_seconds=0):
        timing.chunks.append((time.perf_counter(), seconds))
        if admitted is not None and len(timing.chunks) == 1:
            admitted.append(timing)
    return timing


def _try_stream(server: Remote, job: Job) -> Timing:
    """Plays one stream and returns its timing, which has no chunks after a 429."""
    with suppress(BusyError):
        return _stream(server, job)
    return Timing(0)


def _calls(server: Remote, rounds: int) -> Iterator[Timing]:
    for _ in range(rounds * CALLS_PER_ROUND):
        time.sleep(random.uniform(0.1, 0.4))  # to meet the steps at every phase
        timing = _try_stream(server, _job(KINDS["short"]))
        yield timing
        if timing.chunks and _first_audio(timing) > MAX_FIRST_AUDIO_SECONDS:
            return


def _beside(server: Remote, name: str, rounds: int) -> ListenerLine:
    clients, make = loads.LOADS[name]
    with loads.running(server, clients, lambda: server.post(*make())):
        time.sleep(loads.SETTLING_SECONDS)
        line = _line(name, list(_calls(server, rounds)))
    time.sleep(loads.SETTLING_SECONDS)
    return line


def _with_retrying_clients(server: Remote, rounds: int) -> list[Timing]:
    """Starts the retrying clients during a long text. Returns every admitted stream's timing."""
    admitted: list[Timing] = []

    def call() -> None:
        _stream(server, _job(KINDS["short"]), admitted)

    for _ in range(rounds):
        text = replace(_job(LONG_TEXT), segment_chars=SEGMENT_CHARS)
        with ThreadPoolExecutor(1) as pool:
            before = len(admitted)
            playing = pool.submit(_stream, server, text, admitted)
            while len(admitted) == before and not playing.done():
                time.sleep(0.01)
            with loads.running(server, RETRYING_CLIENTS, call):
                playing.result()
        time.sleep(loads.SETTLING_SECONDS)
    return admitted


def _at_once(server: Remote, count: int) -> list[Timing]:
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(partial(_try_stream, server), [_job(SUSTAINED) for _ in range(count)]))


def _max_streams(server: Remote) -> int:
    """Returns the most streams with no gap or 429. Counts rise by one, and later by a quarter."""
    streams = 0
    while (line := _line("", _at_once(server, streams + 1 + streams // 4))).is_flawless:
        streams = line.calls
    return streams


def _throughput(server: Remote) -> float:
    """Returns the audio s/s of buffered requests, as many at once as the server admits."""

    def speak(post: loads.Post) -> float:
        return server.client.retry(partial(server.post, *post))

    posts = [loads.buffered(KINDS["short"]) for _ in range(BUFFERED_REQUESTS)]
    began = time.perf_counter()
    with ThreadPoolExecutor(BUFFERED_REQUESTS) as clients:
        return sum(clients.map(speak, posts)) / (time.perf_counter() - began)


def _first_audio(timing: Timing) -> float:
    return timing.chunks[0][0] - timing.sent


def _line(beside: str, timings: list[Timing]) -> ListenerLine:
    admitted = [timing for timing in timings if timing.chunks]
    waits = [_first_audio(timing) for timing in admitted] or [0.0]
    silences = list(itertools.chain(*(stalls(timing, BUFFER_SECONDS) for timing in admitted)))
    refused = len(timings) - len(admitted)
    counts = len(admitted), refused, len(silences)
    return ListenerLine(beside, *counts, sum(silences), median(waits), max(waits))
