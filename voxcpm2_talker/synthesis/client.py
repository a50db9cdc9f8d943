"""The seam between synthesis and an engine: vllm-omni's, or the embedded one."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.step.plan import FinishReason, Prompt


@dataclass(frozen=True, eq=False)
class Chunk:
    audio: Samples  # whole patches
    finish_reason: FinishReason | None = None  # "stop" or "length", in a generation's last chunk


class EngineClient(Protocol):
    """Runs prompts that fit the context. It knows nothing of HTTP, voice names or long texts."""

    def generate(
        self, prompt: Prompt, request_id: str, deadline: Deadline | None = None
    ) -> AsyncGenerator[Chunk, None]:
        """Yields the audio as it is made, or raises `GenerationError`. Closing it aborts.

        `request_id` is for the log, and need not be unique. With no `deadline` it takes the time
        that live streams leave.
        """

    async def load_adapter(self, slot: int, name: str, folder: Path) -> bool:
        """Calls `AdapterLoader.load` on every replica, and returns whether all have finished.

        Raises `GenerationError` if the load has failed.
        """

    async def is_healthy(self) -> bool:
        """Returns False once the engine can generate no more."""
