"""Encoded clips, keyed by their samples and bounded in bytes."""

from collections import OrderedDict
from collections.abc import Callable

from torch import Tensor

from voxcpm2_talker.step import fingerprint

MAX_BYTES = 64 << 20  # nearly three hours of clips at full size


class VoiceCache:
    """A request copies what it takes from here, so an eviction can cost it only time."""

    def __init__(self, encode: Callable[[Tensor], Tensor], max_bytes: int = MAX_BYTES) -> None:
        self._encode, self._max_bytes = encode, max_bytes
        self.entries: OrderedDict[str, Tensor] = OrderedDict()  # least recently used first
        self.nbytes = self.hits = self.misses = 0

    def patches_of(self, samples: Tensor) -> Tensor:
        key = fingerprint(samples)
        if key in self.entries:
            self.hits += 1
            self.entries.move_to_end(key)
            return self.entries[key]
        self.misses += 1
        patches = self._encode(samples)
        if patches.isfinite().all():  # a passing fault must not become the voice
            self._keep(key, patches)
        return patches

    def _keep(self, key: str, patches: Tensor) -> None:
        self.entries[key] = patches
        self.nbytes += patches.nbytes
        while self.nbytes > self._max_bytes:
            self.evict(next(iter(self.entries)))

    def evict(self, key: str) -> None:
        self.nbytes -= self.entries.pop(key).nbytes
