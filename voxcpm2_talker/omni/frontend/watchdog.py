"""Ends the server when its engines are gone or it has drained, with a status that says which.

After a crash, vllm-omni alone would answer every request with an error for ever, and it can replace
no replica. At SIGTERM it would stop the engines under the calls.
"""

import asyncio
import logging
import signal
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from vllm import envs

from voxcpm2_talker.omni.compat import is_shutting_down
from voxcpm2_talker.omni.hangs import EngineWatch
from voxcpm2_talker.server.metrics import ReplicaMetrics
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.settings import Patience
from voxcpm2_talker.synthesis.client import EngineClient

logger = logging.getLogger(__name__)

CHECK_SECONDS = 0.25
GRACE_SECONDS = 2.0  # for the errors of the requests in flight to reach their clients


class Watchdog:
    def __init__(self, engine: Any, client: EngineClient) -> None:
        self._engine, self._client = engine, client
        self._engines = EngineWatch(Patience.announced().hang_seconds)
        self._service: Service | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._run(self._exit_with_the_engine())
        self._run(self._watch_for_hangs())

    def drain_at_sigterm(self, service: Service) -> None:
        """For the gateway, at the app's start-up: by then vLLM has set its own handlers."""
        self._service = service
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, service.drain.on_sigterm)
        self._run(self._exit_when_drained(service))

    def _run(self, work: Awaitable[None]) -> None:
        async def or_exit() -> None:
            try:
                await work
            except Exception as error:
                logger.critical("the watchdog has failed; exiting with status 1", exc_info=error)
                raise SystemExit(1) from error

        self._tasks.append(asyncio.create_task(or_exit()))

    async def _watch_for_hangs(self) -> None:
        while not is_shutting_down(self._engine):
            await asyncio.to_thread(self._engines.beat)
            if self._needs_restart() and self._service:
                self._service.drain.begin("a replica is lost")

    def _needs_restart(self) -> bool:
        """A worker on another host is restarted there, and joins again."""
        is_kept = envs.VLLM_KEEP_ALIVE_ON_ENGINE_DEATH or self._was_told_to_stop()
        return self._engines.has_lost_one and not is_kept

    def _was_told_to_stop(self) -> bool:
        """A SIGTERM to the whole process group ends the engines too, which is no crash."""
        is_signalled = self._service is not None and self._service.drain.was_signalled
        return is_signalled or is_shutting_down(self._engine)

    async def _exit_when_drained(self, service: Service) -> None:
        while not service.drain.is_over:
            await asyncio.sleep(CHECK_SECONDS)
        if service.end_sessions(str(service.drain.cause)):
            await asyncio.sleep(GRACE_SECONDS)
        if not service.drain.was_signalled:
            await _exit_with_failure("an engine is dead, and only a restart replaces it")
        signal.raise_signal(signal.SIGINT)  # its handler is still vLLM's

    async def _exit_with_the_engine(self) -> None:
        await self._watch_replicas()
        if self._was_told_to_stop():
            await asyncio.sleep(GRACE_SECONDS)  # an idle server has exited by then
            raise SystemExit(0)
        if not envs.VLLM_KEEP_ALIVE_ON_ENGINE_DEATH:
            await _exit_with_failure("the engine is dead")

    async def _watch_replicas(self) -> None:
        """Until none is left. `/health` says nothing before then, so the metrics do."""
        (pool,), replicas = self._engine.engine.stage_pools, ReplicaMetrics()
        while await self._client.is_healthy():
            living = set(pool.available_replica_ids())
            for replica in replicas.note(living):
                logger.error("replica %d is gone; still serving: %d", replica, len(living))
            await asyncio.sleep(CHECK_SECONDS)
        replicas.note(set())


async def _exit_with_failure(why: str) -> None:
    logger.critical("%s; exiting with status 1", why)
    with suppress(asyncio.CancelledError):  # if vLLM begins its own exit meanwhile
        await asyncio.sleep(GRACE_SECONDS)
    raise SystemExit(1)
