"""Decides which adapters are in the engine's slots. The least recently used free one gives way."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from voxcpm2_talker.inputs.lora_version import LoraVersion
from voxcpm2_talker.synthesis.client import EngineClient

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.02
PATIENCE_SECONDS = 5  # after this, one slot takes no new generations, so that it becomes free


@dataclass(eq=False)
class Slot:
    index: int
    version: LoraVersion | None = None
    load: asyncio.Task[None] | None = None
    users: int = 0  # generations, and its own load
    is_draining: bool = False


class LoraSlots:
    """Lends slots to single generations, and never to whole requests.

    No holder then waits for anything but the engine, so every wait for a slot ends.
    """

    def __init__(self, client: EngineClient, count: int) -> None:
        self._client = client
        self._slots = [Slot(index) for index in range(count)]  # the least recently used first
        self._turn = asyncio.Lock()  # for those whose adapter is in no slot, in order of arrival
        self._has_a_free_slot = asyncio.Event()

    @asynccontextmanager
    async def holding(self, version: LoraVersion) -> AsyncIterator[None]:
        """Waits until the engine has the adapter, and keeps it there."""
        slot = self._use_slot_of(version) or await self._use_another_slot(version)
        try:
            assert slot.load is not None
            await asyncio.shield(slot.load)
            yield
        finally:
            self._release(slot)

    def _use_slot_of(self, version: LoraVersion) -> Slot | None:
        for slot in self._slots:
            if slot.version == version and not slot.is_draining:
                slot.version = version  # keeps the newest copy, if files were saved again unchanged
                slot.users += 1
                return slot
        return None

    async def _use_another_slot(self, version: LoraVersion) -> Slot:
        async with self._turn:
            while not (slot := self._use_slot_of(version)):
                free = await self._free_slot()
                free.version = version
                free.users += 1
                free.load = asyncio.create_task(self._load(free, version))
            return slot

    async def _free_slot(self) -> Slot:
        try:
            while not (free := [slot for slot in self._slots if not slot.users]):
                self._has_a_free_slot.clear()
                try:
                    await asyncio.wait_for(self._has_a_free_slot.wait(), PATIENCE_SECONDS)
                except TimeoutError:
                    min(self._slots, key=lambda slot: slot.users).is_draining = True
            return min(free, key=lambda slot: slot.version is not None)
        finally:
            for slot in self._slots:
                slot.is_draining = False

    async def _load(self, slot: Slot, version: LoraVersion) -> None:
        try:
            name = str(version)  # a plain string, for the engine's messages
            while not await self._client.load_adapter(slot.index, name, version.folder):
                await asyncio.sleep(POLL_SECONDS)
            logger.info("loaded LoRA adapter %s", version)
        except Exception:
            slot.version = None
            raise
        finally:
            self._release(slot)

    def _release(self, slot: Slot) -> None:
        slot.users -= 1
        self._slots.remove(slot)
        self._slots.append(slot)
        if not slot.users:
            self._has_a_free_slot.set()
