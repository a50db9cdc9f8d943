"""A semaphore that serves live streams first, and then the caller that holds the least."""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from typing import NamedTuple


class Holder(NamedTuple):
    caller: str
    is_background: bool


class FairSemaphore:
    """Counts permits by their holder. Holders with equal counts take turns."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._taken = 0
        self._held: Counter[Holder] = Counter()
        self._waiters: dict[Holder, deque[asyncio.Future[None]]] = {}  # the last served is last

    @property
    def is_full(self) -> bool:
        return self._taken == self._limit

    def is_owed_one(self, caller: str) -> bool:
        """Whether one more permit would leave the caller below another's background work.

        Those that it waits for count, so no caller has as many waiting as the limit.
        """
        own = Holder(caller, True), Holder(caller, False)
        asked = sum(self._held[each] + len(self._waiters.get(each, ())) for each in own)
        most = max((n for holder, n in self._held.items() if holder.is_background), default=0)
        return most > asked + 1

    async def acquire(self, holder: Holder) -> None:
        if not self.is_full:
            self._taken += 1
            self._held[holder] += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(holder, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._forget(holder, turn)
            else:  # the permit came in the same moment
                self.release(holder)
            raise

    def release(self, holder: Holder) -> None:
        self._held[holder] -= 1
        if not self._held[holder]:
            del self._held[holder]
        while self._waiters:
            chosen = min(self._waiters, key=lambda each: (each.is_background, self._held[each]))
            turns = self._waiters.pop(chosen)
            turn = turns.popleft()
            if turns:
                self._waiters[chosen] = turns
            if not turn.cancelled():
                self._held[chosen] += 1
                turn.set_result(None)
                return
        self._taken -= 1

    def _forget(self, holder: Holder, turn: asyncio.Future[None]) -> None:
        turns = self._waiters.get(holder, deque())
        with suppress(ValueError):  # `release` has passed over it already
            turns.remove(turn)
        if not turns:
            self._waiters.pop(holder, None)
