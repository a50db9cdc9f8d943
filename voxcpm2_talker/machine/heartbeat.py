"""Tells an engine that is slow from one that hangs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

BEAT_SECONDS = 1.0  # how often the heartbeat is checked
MIN_CPU_SECONDS = 0.005  # in a beat: a thread that polls for something uses less


class Heartbeat:
    """Tracks an engine's progress: its thread marks each step, and another asks `is_moving`.

    On a CPU a step may take minutes, so a thread that computes counts as moving. On a GPU a step
    takes milliseconds, and a thread that waits for a stuck device spins, so only steps count.
    """

    def __init__(self, device_type: str) -> None:
        self.is_in_a_step = False
        self._is_cpu = device_type == "cpu"
        self._thread = 0
        self._steps = 0
        self._seen = 0, 0.0  # steps and CPU seconds, at the last check

    @contextmanager
    def step(self) -> Iterator[None]:
        self._thread = threading.get_ident()
        self._steps += 1
        self.is_in_a_step = True
        try:
            yield
        finally:
            self.is_in_a_step = False

    def is_moving(self) -> bool:
        """Returns whether the engine has made progress since the last call, or has no work."""
        if not self.is_in_a_step:
            return True
        steps, seconds = self._seen
        self._seen = self._steps, _cpu_seconds(self._thread) if self._is_cpu else 0
        return self._seen[0] != steps or self._seen[1] - seconds > MIN_CPU_SECONDS


def _cpu_seconds(thread: int) -> float:
    if not hasattr(time, "pthread_getcpuclockid"):  # macOS and Windows
        return time.process_time()
    return time.clock_gettime(time.pthread_getcpuclockid(thread))


class HeartbeatTimer:
    """Is due once a beat, for a loop that runs more often than that."""

    def __init__(self) -> None:
        self._next = 0.0

    def is_due(self) -> bool:
        now = time.monotonic()
        if now < self._next:
            return False
        self._next = now + BEAT_SECONDS
        return True


class HangDetector:
    """Reports a hang after `seconds` without progress, or never if that is 0.

    It counts beats and not the clock's time, so that a machine may be suspended and resumed.
    """

    def __init__(self, seconds: float) -> None:
        self._limit = seconds
        self._beats = 0

    def is_hung(self, has_moved: bool) -> bool:
        """Records one beat, and returns whether the limit has passed."""
        self._beats = 0 if has_moved else self._beats + 1
        return 0 < self._limit < self._beats * BEAT_SECONDS
