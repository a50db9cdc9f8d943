"""Admission control: limits the generations in flight, and the live streams."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from weakref import WeakSet

from voxcpm2_talker.errors import OverloadedError, QueueFullError
from voxcpm2_talker.scheduling.live_stream import LiveStream

HasRoom = Callable[[Sequence[LiveStream], LiveStream], bool]  # beside those present, for a newcomer


class Permit:
    """One generation's share of the limit. It may be released more than once."""

    def __init__(self, on_release: Callable[[], None], live_stream: LiveStream | None) -> None:
        self._on_release = on_release
        self._live_stream = live_stream
        self._is_held = True

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            if self._live_stream:
                self._live_stream.permits -= 1
            self._on_release()


class Admission:
    """Gives out permits. A freed one goes to whoever waits, so new requests starve no old one."""

    def __init__(self, limit: int | None, has_room: HasRoom | None = None) -> None:
        self.limit = limit
        self._has_room = has_room
        self._taken = 0
        # Live streams wait in the first, and are served before the second.
        self._waiters: tuple[deque[asyncio.Future[None]], ...] = deque(), deque()
        self._live_streams: WeakSet[LiveStream] = WeakSet()

    @property
    def live_streams(self) -> list[LiveStream]:
        now = time.monotonic()
        return [live_stream for live_stream in self._live_streams if live_stream.is_active(now)]

    async def enter(self, live_stream: LiveStream | None = None) -> Permit:
        """Returns a permit for a new request, or raises `QueueFullError` if there is no room."""
        if self._taken == self.limit:
            raise QueueFullError(self.limit)
        if live_stream and self._has_room:
            present = [other for other in self.live_streams if other is not live_stream]
            if not self._has_room(present, live_stream):
                raise OverloadedError(len(present))
        return await self.wait(live_stream)

    async def wait(self, live_stream: LiveStream | None = None) -> Permit:
        """Waits for a permit, ahead of new requests. It is for work that has begun."""
        if live_stream:
            self._live_streams.add(live_stream)
            live_stream.permits += 1
            # A turn may be admitted before its text comes.
            live_stream.record_sent(0, time.monotonic())
        try:
            await self._take(self._waiters[live_stream is None])
        except BaseException:
            if live_stream:
                live_stream.permits -= 1
            raise
        return Permit(self._give_back, live_stream)

    async def _take(self, waiters: deque[asyncio.Future[None]]) -> None:
        if self._taken != self.limit:
            self._taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        waiters.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # the permit came in the same moment
                self._give_back()
            raise

    def _give_back(self) -> None:
        for waiters in self._waiters:
            while waiters:
                turn = waiters.popleft()
                if not turn.cancelled():
                    turn.set_result(None)
                    return
        self._taken -= 1
