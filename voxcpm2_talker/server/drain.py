"""Lets the calls that are under way end before the server does."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

QUIET_SHARE = 2 / 3  # of a drain, after which a socket is closed between two turns


class Drain:
    """Tracks a server's last calls. It has no task and no lock, so a signal handler may use it."""

    def __init__(self, seconds: float) -> None:
        self.cause: str | None = None  # None until it has begun
        self.was_signalled = False
        self.calls = 0  # under way
        self._seconds = seconds
        self._ends_at = math.inf
        self._closes_at = math.inf

    def begin(self, cause: str) -> None:
        if self.cause is None:
            now = time.monotonic()
            self.cause = cause
            self._ends_at = now + self._seconds
            self._closes_at = now + QUIET_SHARE * self._seconds
            logger.info("%s: %d calls have %g s to end", cause, self.calls, self._seconds)

    def on_sigterm(self) -> None:
        """Begins the drain at the first signal, and ends it at a second."""
        self.begin("the server is shutting down")
        if self.was_signalled:
            self._ends_at = -math.inf
        self.was_signalled = True

    def close_idle_sockets(self) -> None:
        self._closes_at = -math.inf

    @contextmanager
    def call(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1

    @property
    def closes_idle_sockets(self) -> bool:
        return time.monotonic() >= self._closes_at

    @property
    def is_over(self) -> bool:
        return self.cause is not None and (not self.calls or time.monotonic() >= self._ends_at)
