"""Holds buffered replies until they are whole: in memory at first, and then on disk."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from voxcpm2_talker.server.errors import ApiError

MAX_BYTES_IN_MEMORY = 4 << 20  # of one request
MAX_BYTES_ON_DISK = 4 << 30  # of all requests together: 12 hours of 48 kHz wav


class Spool:
    """Gives out a server's temporary files, and caps their total size."""

    def __init__(self) -> None:
        self._bytes_on_disk = 0
        self._lock = threading.Lock()  # encoders write from threads

    @contextmanager
    def file(self, among: int = 1) -> Iterator[IO[bytes]]:
        """Yields a file for a reply, which shares its memory `among` those of one request."""
        file = _CountedFile(self, MAX_BYTES_IN_MEMORY // among)
        try:
            yield file
        finally:
            self.reserve(-file.reserved)
            with suppress(OSError):  # on a full disk, closing fails as the writing did
                file.close()

    def reserve(self, size: int) -> None:
        with self._lock:
            if size > 0 and self._bytes_on_disk + size > MAX_BYTES_ON_DISK:
                raise ApiError(
                    507,
                    f"buffered replies may take {MAX_BYTES_ON_DISK / 2**30:g} GiB together; "
                    "ask for a stream, a compressed format or less text",
                )
            self._bytes_on_disk += size


class _CountedFile(SpooledTemporaryFile[bytes]):
    def __init__(self, spool: Spool, max_bytes_in_memory: int) -> None:
        super().__init__(max_bytes_in_memory)
        self.reserved = 0
        self._spool = spool
        self._max_bytes_in_memory = max_bytes_in_memory

    def write(self, data: Any) -> int:
        end = self.tell() + len(data)
        if end > max(self._max_bytes_in_memory, self.reserved):
            self._spool.reserve(end - self.reserved)
            self.reserved = end
        return super().write(data)
