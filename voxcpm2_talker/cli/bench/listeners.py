"""The `listeners` scenario: what live callers hear beside other work, and how many there can be."""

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
from voxcpm2_talker.cli.bench.targets.remote import NO_ANSWER, Refused, Remote
from voxcpm2_talker.cli.bench.traffic import Timing
from voxcpm2_talker.errors import TalkerError

NAME = "listeners"
BUFFER_SECONDS = 0.2
CALLS_A_ROUND, CROWD, WIDE = 3, 40, 32
SUSTAINED = Kind(words=10, patches=60)
LONG_TEXT, SEGMENT_CHARS = Kind(words=12, patches=0), 24
PATIENCE_SECONDS = 10  # a load is left once a caller has waited so long for first audio


def measure(server: Remote, rounds: int, together: int) -> ListenerTable:
    """`together` callers start at once, in one of the lines."""
    try:
        _listen(server, _job(KINDS["short"]))  # the warm-up
        lines = [_line("nothing", list(_calls(server, rounds)))]
        lines += [_beside(server, name, rounds) for name in loads.LOADS]
        lines.append(_line(f"{CROWD} clients that retry", _in_a_crowd(server, rounds)))
        if together > 1:
            group = [timing for _ in range(rounds) for timing in _at_once(server, together)]
            lines.append(_line(f"{together - 1} other listeners", group))
        rate = median(_throughput(server) for _ in range(rounds))
        return ListenerTable(server.name, lines, _most_streams(server), rate)
    except NO_ANSWER as error:
        raise TalkerError(f"{server.name} failed in the {NAME} scenario: {error}") from error


def _job(kind: Kind) -> Job:
    return make_job(kind, random.Random())


def _listen(server: Remote, job: Job, heard: list[Timing] | None = None) -> Timing:
    """`heard` gets it at its first audio, so that it counts even if it is cut off."""
    timing = Timing(time.perf_counter())
    for seconds in server.stream_once(job):
        timing.pieces.append((time.perf_counter(), seconds))
        if heard is not None and len(timing.pieces) == 1:
            heard.append(timing)
    return timing


def _try(server: Remote, job: Job) -> Timing:
    """One that is refused has no pieces."""
    with suppress(Refused):
        return _listen(server, job)
    return Timing(0)


def _calls(server: Remote, rounds: int) -> Iterator[Timing]:
    for _ in range(rounds * CALLS_A_ROUND):
        time.sleep(random.uniform(0.1, 0.4))  # to meet the steps at every phase
        yield (timing := _try(server, _job(KINDS["short"])))
        if timing.pieces and _first_audio(timing) > PATIENCE_SECONDS:
            return


def _beside(server: Remote, name: str, rounds: int) -> ListenerLine:
    clients, make = loads.LOADS[name]
    with loads.running(server, clients, lambda: server.post(*make())):
        time.sleep(loads.SETTLING_SECONDS)
        line = _line(name, list(_calls(server, rounds)))
    time.sleep(loads.SETTLING_SECONDS)
    return line


def _in_a_crowd(server: Remote, rounds: int) -> list[Timing]:
    """A text of several segments is playing when they come. All who are let in count."""
    heard: list[Timing] = []
    for _ in range(rounds):
        text = replace(_job(LONG_TEXT), segment_chars=SEGMENT_CHARS)
        with ThreadPoolExecutor(1) as caller:
            before, playing = len(heard), caller.submit(_listen, server, text, heard)
            while len(heard) == before and not playing.done():
                time.sleep(0.01)
            with loads.running(server, CROWD, lambda: _listen(server, _job(KINDS["short"]), heard)):
                playing.result()
        time.sleep(loads.SETTLING_SECONDS)
    return heard


def _at_once(server: Remote, count: int) -> list[Timing]:
    with ThreadPoolExecutor(count) as callers:
        return list(callers.map(partial(_try, server), [_job(SUSTAINED) for _ in range(count)]))


def _most_streams(server: Remote) -> int:
    """In steps of one at first, and then of a quarter."""
    most = 0
    while (line := _line("", _at_once(server, most + 1 + most // 4))).is_flawless:
        most = line.calls
    return most


def _throughput(server: Remote) -> float:
    """Audio s/s of buffered requests, as many at once as the server takes."""

    def speak(post: loads.Post) -> float:
        while True:
            try:
                return server.post(*post)
            except Refused as refusal:
                time.sleep(refusal.seconds)

    posts, began = [loads.buffered(KINDS["short"]) for _ in range(WIDE)], time.perf_counter()
    with ThreadPoolExecutor(WIDE) as clients:
        return sum(clients.map(speak, posts)) / (time.perf_counter() - began)


def _first_audio(timing: Timing) -> float:
    return timing.pieces[0][0] - timing.sent


def _line(beside: str, timings: list[Timing]) -> ListenerLine:
    heard = [timing for timing in timings if timing.pieces]
    waits = [_first_audio(timing) for timing in heard] or [0.0]
    silences = list(itertools.chain(*(stalls(timing, BUFFER_SECONDS) for timing in heard)))
    refused = len(timings) - len(heard)
    counts = len(heard), refused, len(silences)
    return ListenerLine(beside, *counts, sum(silences), median(waits), max(waits))
