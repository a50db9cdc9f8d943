"""Plays one round against a target, and records when each chunk of audio arrived."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from voxcpm2_talker.cli.bench.jobs import Job
from voxcpm2_talker.cli.bench.scenarios import User
from voxcpm2_talker.cli.bench.workload import Workload
from voxcpm2_talker.machine.device import release_helper_threads

MEMORY_SECONDS = 2  # between readings, since a server works for each


class Target(Protocol):
    name: str
    batches: bool  # whether it can run several requests at once
    workload: Workload | None  # None unless it is known to run on this machine

    def stream(self, job: Job) -> Iterator[float]:
        """Yields each chunk's seconds of audio as it arrives."""

    def memory(self) -> int | None: ...


@dataclass
class Timing:
    sent: float
    chunks: list[tuple[float, float]] = field(default_factory=list)  # (arrival, seconds of audio)
    error: str | None = None
    interrupts: bool = False


@dataclass
class Round:
    timings: list[Timing] = field(default_factory=list)
    memory: list[int | None] = field(default_factory=list)


def play(target: Target, users: list[User], on_audio: Callable[[float], object]) -> Round:
    """Runs each user on a thread until all are done. `on_audio` gets each chunk's seconds."""
    result = Round()
    events = [threading.Event() for _ in users]
    playing = [event for user, event in zip(users, events, strict=True) if not user.interrupts]

    def run(user: User, started: threading.Event) -> None:
        time.sleep(user.delay)
        for other in playing if user.interrupts else ():
            other.wait()
        for job in user.jobs:
            timing = _time(target, job, started, on_audio)
            result.timings.append(replace(timing, interrupts=user.interrupts))

    # Daemons, so that Ctrl-C need not wait for the generations to end.
    threads = [
        threading.Thread(target=run, args=a, daemon=True) for a in zip(users, events, strict=True)
    ]
    release_helper_threads()
    for thread in threads:
        thread.start()
    _watch(threads, target, result)
    return result


def _watch(threads: list[threading.Thread], target: Target, result: Round) -> None:
    """Waits for the threads, and samples the target's memory meanwhile."""
    for thread in threads:
        thread.join(MEMORY_SECONDS)
        while thread.is_alive():
            result.memory.append(target.memory())
            thread.join(MEMORY_SECONDS)
    result.memory.append(target.memory())


def _time(
    target: Target, job: Job, started: threading.Event, on_audio: Callable[[float], object]
) -> Timing:
    timing = Timing(time.perf_counter())
    try:
        for seconds in target.stream(job):
            timing.chunks.append((time.perf_counter(), seconds))
            started.set()
            on_audio(seconds)
        timing.error = None if timing.chunks else "no audio came"
    except Exception as error:  # a target may fail in any way, and that is a result too
        timing.error = f"{type(error).__name__}: {error}"
    started.set()
    return timing
