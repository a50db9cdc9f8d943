"""Encoded clips, keyed by `cache_key` and bounded in bytes.

They come from the VAE alone, which no LoRA adapter changes, so all adapters share them.
"""

from collections import OrderedDict

from torch import Tensor

MAX_BYTES = 64 << 20  # nearly three hours of clips at full size


class VoiceCache:
    """An LRU cache of encoded clips. Requests copy from it, so an eviction costs only time."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self.entries: OrderedDict[str, Tensor] = OrderedDict()  # least recently used first
        self.nbytes = self.hits = self.misses = 0

    def find(self, name: str) -> Tensor | None:
        if name in self.entries:
            self.hits += 1
            self.entries.move_to_end(name)
        return self.entries.get(name)

    def keep(self, name: str, patches: Tensor) -> None:
        """Stores a newly encoded clip, and counts the miss."""
        self.misses += 1
        if not patches.isfinite().all():  # a transient fault must not be cached
            return
        self.entries[name] = patches
        self.nbytes += patches.nbytes
        while self.nbytes > self._max_bytes:
            self.evict(next(iter(self.entries)))

    def evict(self, name: str) -> None:
        self.nbytes -= self.entries.pop(name).nbytes
