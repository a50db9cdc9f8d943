"""Admission control: limits the generations in flight, and the live streams."""

import copy
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self
from weakref import WeakSet

from voxcpm2_talker.errors import OverloadedError, QueueFullError
from voxcpm2_talker.scheduling.fair_semaphore import FairSemaphore, Holder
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
        self._caller = ""
        self._permits = FairSemaphore(limit)
        self._live_streams: WeakSet[LiveStream] = WeakSet()

    def for_caller(self, name: str) -> Self:
        """Returns a view that shares the permits and streams, and asks in this caller's name."""
        view = copy.copy(self)
        view._caller = name
        return view

    @property
    def live_streams(self) -> list[LiveStream]:
        now = time.monotonic()
        return [live_stream for live_stream in self._live_streams if live_stream.is_active(now)]

    async def enter(self, live_stream: LiveStream | None = None) -> Permit:
        """Returns a permit for a new request, or raises `QueueFullError` if there is no room.

        If another caller's background work has more than its share, the request waits instead.
        """
        if self._permits.is_full and not self._permits.is_owed_one(self._caller):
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
        holder = Holder(self._caller, is_background=live_stream is None)
        try:
            await self._permits.acquire(holder)
        except BaseException:
            if live_stream:
                live_stream.permits -= 1
            raise
        return Permit(partial(self._permits.release, holder), live_stream)
