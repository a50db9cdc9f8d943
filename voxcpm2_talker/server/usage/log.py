"""`--usage-log`: appends JSON lines to a file, from a thread of its own."""

import atexit
import json
import logging
import os
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from voxcpm2_talker.errors import TalkerError

logger = logging.getLogger(__name__)

MAX_WAITING_LINES = 100_000  # about 25 MB
RETRY_SECONDS = 1.0
CLOSING_SECONDS = 10.0  # for a disk that hangs


class UsageLog:
    """Opens the file anew for each write, so that it follows a rotation without a signal.

    Lines that cannot be written wait in memory, and are tried again.
    """

    def __init__(self, path: Path) -> None:
        check_can_write(path)
        self._path = path
        self._waiting: deque[bytes] = deque()
        self._has_news = threading.Event()
        self._is_closing = threading.Event()
        self._is_failing = False
        self._dropped = 0
        self._writer = threading.Thread(target=self._run, name="voxcpm2-usage-log", daemon=True)
        self._writer.start()
        atexit.register(self.close)

    def add(self, record: Mapping[str, object]) -> None:
        """Queues a line, and never blocks."""
        if len(self._waiting) < MAX_WAITING_LINES:
            self._waiting.append(json.dumps(record).encode() + b"\n")
            self._has_news.set()
            return
        self._dropped += 1
        if self._dropped.bit_count() == 1:  # ever more rarely
            logger.error("The usage log is too far behind; lines lost so far: %d", self._dropped)

    def close(self) -> None:
        """Writes the lines that wait, and ends the thread."""
        atexit.unregister(self.close)
        self._is_closing.set()
        self._has_news.set()
        self._writer.join(CLOSING_SECONDS)
        if lost := len(self._waiting) + self._dropped:
            logger.error("The usage log %s lacks %d lines", self._path, lost)

    def _run(self) -> None:
        while not self._is_closing.is_set():
            self._has_news.wait()
            self._has_news.clear()
            while not self._write_waiting() and not self._is_closing.wait(RETRY_SECONDS):
                pass
        self._write_waiting()

    def _write_waiting(self) -> bool:
        """Returns whether it has succeeded. Only the first failure in a row is logged."""
        lines = self._waiting.copy()
        try:
            if lines:
                _append(self._path, b"".join(lines))
        except OSError as error:
            if not self._is_failing:
                logger.error("The usage log cannot be written, so its lines wait: %s", error)
            self._is_failing = True
            return False
        for _ in lines:
            self._waiting.popleft()
        if self._is_failing:
            logger.warning("The usage log is being written again")
        self._is_failing = False
        return True


def check_can_write(path: Path) -> None:
    """Creates the file if it is missing. Raises `TalkerError`."""
    try:
        _append(path, b"")
    except OSError as error:
        raise TalkerError(f"--usage-log {path} cannot be written: {error.strerror}") from error


def _append(path: Path, data: bytes) -> None:
    """Appends all of the data or none, so that a full disk leaves no part of a line."""
    with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        written = 0
        try:
            while written < len(data):
                written += file.write(data[written:])
        except OSError:
            with suppress(OSError):  # a pipe cannot take anything back
                if written:
                    file.truncate(file.tell() - written)
            raise
