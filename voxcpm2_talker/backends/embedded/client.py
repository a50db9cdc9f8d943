"""The `EngineClient` of the embedded engine."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path

from voxcpm2_talker.backends.embedded.loop import Loop, RequestHandle
from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.step.plan import Prompt, StepResult
from voxcpm2_talker.synthesis.client import Chunk


class EmbeddedClient:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._arrivals: list[RequestHandle] = []

    async def generate(
        self, prompt: Prompt, request_id: str, deadline: Deadline | None = None
    ) -> AsyncGenerator[Chunk, None]:
        results: asyncio.Queue[StepResult] = asyncio.Queue()
        event_loop = asyncio.get_running_loop()

        def deliver(result: StepResult) -> None:
            with suppress(RuntimeError):  # the event loop has closed, and nobody waits
                event_loop.call_soon_threadsafe(results.put_nowait, result)

        handle = RequestHandle(prompt, deliver, request_id, deadline)
        reason = None
        try:
            await self._submit(handle)
            while not reason:
                result = await results.get()
                if result.audio is None:
                    raise GenerationError(result.error)
                reason = result.finish_reason
                yield Chunk(result.audio.numpy(), reason)
        finally:
            handle.abandoned = True

    async def _submit(self, handle: RequestHandle) -> None:
        """Submits the requests of one turn of the event loop together, to share a step."""
        self._arrivals.append(handle)
        await asyncio.sleep(0)
        arrivals, self._arrivals = self._arrivals, []
        if arrivals:
            self.loop.submit(arrivals)

    async def load_adapter(self, slot: int, name: str, folder: Path) -> bool:
        try:
            return await asyncio.wrap_future(self.loop.load_adapter(slot, name, folder))
        except Exception as error:  # such as running out of memory
            raise GenerationError(f"LoRA adapter {name} could not be loaded: {error}") from error

    async def is_healthy(self) -> bool:
        return self.loop.fault is None
