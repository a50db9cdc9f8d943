"""The VAE decoder states of all requests, in slots of one tensor on the device."""

from collections.abc import Hashable, Iterable
from heapq import heappop, heappush

import torch
from torch import Tensor

SILENCE = 0  # the slot that padding rows read. Nobody owns it, so it stays zero.


class DecoderPool:
    """Holds the decoder states in one tensor, so that one launch moves a whole batch's.

    An owner is a request's identity and never its id, which a later request may reuse.
    """

    def __init__(self, state_size: int, slots: int, device: torch.device) -> None:
        # No graph reads this, so it may move when it grows.
        self.data = torch.empty(1 + slots, state_size, device=device)
        self.data.select(0, SILENCE).zero_()
        self._slots: dict[Hashable, int] = {}
        self._free = list(range(1, 1 + slots))  # lowest first, so a CPU touches few pages

    def add(self, owner: Hashable) -> None:
        """Gives a new owner a slot, with the state that starts a clip."""
        if not self._free:
            self._grow()
        self._slots[owner] = heappop(self._free)
        self[owner].zero_()

    def _grow(self) -> None:
        """Adds slots. A preempted request keeps its slot, so owners can outnumber rows."""
        old = len(self.data)
        data = self.data.new_empty(old + old // 4 + 1, self.data.shape[1])
        data.narrow(0, 0, old).copy_(self.data)
        self.data = data
        self._free = list(range(old, len(data)))

    def keep_only(self, owners: Iterable[Hashable]) -> None:
        """Frees the slots of all other owners. Listing those that remain cannot leak a slot."""
        for owner in self._slots.keys() - owners:
            heappush(self._free, self._slots.pop(owner))

    def slots_of(self, owners: Iterable[Hashable]) -> list[int]:
        return [self._slots[owner] for owner in owners]

    def read(self, slots: Tensor, into: Tensor) -> None:
        torch.index_select(self.data, 0, slots, out=into)

    def write(self, slots: Tensor, states: Tensor) -> None:
        self.data.index_copy_(0, slots, states)

    def __getitem__(self, owner: Hashable) -> Tensor:
        return self.data.select(0, self._slots[owner])

    def __len__(self) -> int:
        return len(self._slots)
