"""Plays one round against a target, and notes when each piece of audio came."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from voxcpm2_talker.cli.bench.jobs import Job
from voxcpm2_talker.cli.bench.scenarios import Client
from voxcpm2_talker.cli.bench.workload import Workload
from voxcpm2_talker.machine.device import release_helper_threads

MEMORY_SECONDS = 2  # between readings, since a server works for each


class Target(Protocol):
    name: str
    batches: bool
    workload: Workload | None  # where it is known to run on this machine

    def stream(self, job: Job) -> Iterator[float]:
        """The seconds of audio in each piece, as it arrives."""

    def memory(self) -> int | None: ...


@dataclass
class Timing:
    sent: float
    pieces: list[tuple[float, float]] = field(default_factory=list)  # (arrival, seconds of audio)
    error: str | None = None
    interrupts: bool = False


@dataclass
class Round:
    timings: list[Timing] = field(default_factory=list)
    memory: list[int | None] = field(default_factory=list)


def play(target: Target, clients: list[Client], heard: Callable[[float], object]) -> Round:
    result, playing = Round(), [threading.Event() for client in clients if not client.interrupts]
    signals = iter(playing)

    def run(client: Client, started: threading.Event) -> None:
        time.sleep(client.delay)
        for other in playing if client.interrupts else ():
            other.wait()
        for job in client.jobs:
            timing = _time(target, job, started, heard)
            result.timings.append(replace(timing, interrupts=client.interrupts))

    # Daemons, so that Ctrl-C need not wait for the takes to end.
    events = [threading.Event() if client.interrupts else next(signals) for client in clients]
    threads = [
        threading.Thread(target=run, args=a, daemon=True) for a in zip(clients, events, strict=True)
    ]
    release_helper_threads()
    for thread in threads:
        thread.start()
    _watch(threads, target, result)
    return result


def _watch(threads: list[threading.Thread], target: Target, result: Round) -> None:
    for thread in threads:
        thread.join(MEMORY_SECONDS)
        while thread.is_alive():
            result.memory.append(target.memory())
            thread.join(MEMORY_SECONDS)
    result.memory.append(target.memory())


def _time(
    target: Target, job: Job, started: threading.Event, heard: Callable[[float], object]
) -> Timing:
    timing = Timing(time.perf_counter())
    try:
        for seconds in target.stream(job):
            timing.pieces.append((time.perf_counter(), seconds))
            started.set()
            heard(seconds)
        timing.error = None if timing.pieces else "no audio came"
    except Exception as error:  # a peer may fail in any way, and that is a result too
        timing.error = f"{type(error).__name__}: {error}"
    started.set()
    return timing
