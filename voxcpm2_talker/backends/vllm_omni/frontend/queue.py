"""Enforces `--max-num-queued-reqs` on vllm-omni's own route, which would ignore it."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from vllm.exceptions import GracefulHTTPError

from voxcpm2_talker.errors import QueueFullError
from voxcpm2_talker.server.errors import count_refusal


class QueueFull(GracefulHTTPError, ValueError):
    """A 429. As a `ValueError`, it passes vllm-omni's speech route with its status intact."""


class Queue:
    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._limit: int | None = engine.vllm_config.scheduler_config.max_num_queued_reqs
        self._preparing = 0

    @contextmanager
    def permit(self) -> Iterator[None]:
        """Counts a request while its prompt is built. After that the engine counts it."""
        in_flight = self._preparing + len(self._engine.request_states)
        if self._limit is not None and in_flight >= self._limit:
            count_refusal(error := QueueFullError(self._limit))
            raise QueueFull(str(error), HTTPStatus.TOO_MANY_REQUESTS)
        self._preparing += 1
        try:
            yield
        finally:
            self._preparing -= 1
