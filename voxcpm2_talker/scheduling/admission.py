"""The door: a limit on generations in flight, and on listeners that must not run dry."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from weakref import WeakSet

from voxcpm2_talker.errors import OverloadedError, QueueFullError
from voxcpm2_talker.scheduling.listener import Listener

HasRoom = Callable[[Sequence[Listener], Listener], bool]  # beside those present, for a newcomer


class Place:
    """One generation's share of the limit. It may be released more than once."""

    def __init__(self, on_release: Callable[[], None], listener: Listener | None) -> None:
        self._on_release, self._listener, self._is_held = on_release, listener, True

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            if self._listener:
                self._listener.places -= 1
            self._on_release()


class Admission:
    """A place that comes free goes to whoever waits, so newcomers cannot starve a playing text."""

    def __init__(self, limit: int | None, has_room: HasRoom | None = None) -> None:
        self.limit, self._has_room, self._taken = limit, has_room, 0
        self._lines: tuple[deque[asyncio.Future[None]], ...] = deque(), deque()  # listeners' first
        self._listeners: WeakSet[Listener] = WeakSet()

    @property
    def listeners(self) -> list[Listener]:
        now = time.monotonic()
        return [listener for listener in self._listeners if listener.is_active(now)]

    async def enter(self, listener: Listener | None = None) -> Place:
        """For a newcomer, who is refused if there is no room."""
        if self._taken == self.limit:
            raise QueueFullError(self.limit)
        if listener and self._has_room:
            present = [other for other in self.listeners if other is not listener]
            if not self._has_room(present, listener):
                raise OverloadedError(len(present))
        return await self.wait(listener)

    async def wait(self, listener: Listener | None = None) -> Place:
        """For a text that has begun."""
        if listener:
            self._listeners.add(listener)
            listener.places += 1
            listener.hear(0, time.monotonic())  # a turn may be let in before its text comes
        try:
            await self._take(self._lines[listener is None])
        except BaseException:
            if listener:
                listener.places -= 1
            raise
        return Place(self._give_back, listener)

    async def _take(self, line: deque[asyncio.Future[None]]) -> None:
        if self._taken != self.limit:
            self._taken += 1
            return
        line.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # the place came in the same moment
                self._give_back()
            raise

    def _give_back(self) -> None:
        for line in self._lines:
            while line:
                if not (turn := line.popleft()).cancelled():
                    turn.set_result(None)
                    return
        self._taken -= 1
