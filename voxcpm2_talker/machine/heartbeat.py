"""Tells an engine that is slow from one that hangs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

BEAT_SECONDS = 1.0  # how often a pulse is taken
MIN_CPU_SECONDS = 0.005  # in a beat: a thread that polls for something uses less


class Heartbeat:
    """The engine's thread marks its steps, and another asks whether it `is_moving`.

    On a CPU a step may take minutes, so a thread that computes counts as moving. On a GPU a step
    takes milliseconds, and a thread that waits for a stuck device spins, so only steps count.
    """

    def __init__(self, device_type: str) -> None:
        self.is_in_a_step = False
        self._is_cpu, self._thread = device_type == "cpu", 0
        self._steps, self._seen = 0, (0, 0.0)

    @contextmanager
    def step(self) -> Iterator[None]:
        self._thread = threading.get_ident()
        self._steps, self.is_in_a_step = self._steps + 1, True
        try:
            yield
        finally:
            self.is_in_a_step = False

    def is_moving(self) -> bool:
        """Since it was last asked. An engine without work is never stuck."""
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
    """For a loop that runs more often than a pulse is taken."""

    def __init__(self) -> None:
        self._next = 0.0

    def is_due(self) -> bool:
        if is_due := (now := time.monotonic()) >= self._next:
            self._next = now + BEAT_SECONDS
        return is_due


class HangDetector:
    """Counts beats and not the clock's time, so that a machine may be suspended and resumed."""

    def __init__(self, seconds: float) -> None:
        """0 seconds is no limit."""
        self._limit, self._beats = seconds, 0

    def is_hung(self, has_moved: bool) -> bool:
        """To be asked at every beat."""
        self._beats = 0 if has_moved else self._beats + 1
        return 0 < self._limit < self._beats * BEAT_SECONDS
