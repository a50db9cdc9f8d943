"""Finds the adapter behind a name: one that was loaded at start-up, or one in `--lora-dir`."""

import asyncio
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from voxcpm2_talker.inputs.lora_version import LoraVersion
from voxcpm2_talker.inputs.prompt import unknown_lora
from voxcpm2_talker.synthesis.loras.folder import LoraFolder
from voxcpm2_talker.synthesis.loras.slots import LoraSlots


@dataclass(frozen=True)
class LoraDir:
    folder: LoraFolder
    slots: LoraSlots


class Loras:
    """All the adapters that one engine can be asked for by name."""

    def __init__(self, loaded: Collection[str], changing: LoraDir | None = None) -> None:
        self._loaded = loaded
        self._changing = changing

    def names(self) -> list[str]:
        """Returns the names that there are now. Blocks on the disk."""
        return sorted({*self._loaded, *(self._changing.folder if self._changing else ())})

    def __contains__(self, name: str) -> bool:
        return name in self._loaded or bool(self._changing and name in self._changing.folder)

    async def find(self, name: str | None) -> str | None:
        """Returns what a prompt calls the adapter's present weights, or raises `RequestError`."""
        if name is None or name in self._loaded or isinstance(name, LoraVersion):
            return name
        if self._changing and name in self._changing.folder:
            return await self._changing.folder.current(name)
        raise unknown_lora(name, await asyncio.to_thread(self.names))

    def delete_copies(self) -> None:
        """Deletes the temporary files of a server that is stopping."""
        if self._changing:
            self._changing.folder.delete_copies()

    def holding(self, name: str) -> AbstractAsyncContextManager[None]:
        """Waits until the engine has a prompt's adapter, and keeps it there."""
        if self._changing and isinstance(name, LoraVersion):
            return self._changing.slots.holding(name)
        return nullcontext()
