"""Ends the server when its engines are gone or it has drained, with a status that says which.

After a crash, vllm-omni alone would answer every request with an error for ever, and it can replace
no replica. At SIGTERM it would stop the engines under the calls.
"""

import asyncio
import logging
import signal
from contextlib import suppress
from typing import Any

from vllm import envs

from voxcpm2_talker.backends.vllm_omni.compat import is_shutting_down
from voxcpm2_talker.backends.vllm_omni.engine.hangs import EngineWatch
from voxcpm2_talker.server.metrics import ReplicaMetrics
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.startup import start_wyoming
from voxcpm2_talker.synthesis.client import EngineClient

logger = logging.getLogger(__name__)

CHECK_SECONDS = 0.25
GRACE_SECONDS = 2.0  # for the errors of vllm-omni's own routes to reach their clients


class Watchdog:
    """Decides when the server exits, in one task: a second exit would interrupt the clean-up."""

    def __init__(self, engine: Any, client: EngineClient, hang_seconds: float) -> None:
        self._engine = engine
        self._client = client
        self._engines = EngineWatch(hang_seconds)
        self._service: Service | None = None
        self._wyoming: asyncio.Task[asyncio.Server | None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    def drain_at_sigterm(self, service: Service) -> None:
        """Makes SIGTERM start the drain. Call it once vLLM has set its own handlers.

        It also opens Wyoming's port, since only the watchdog can end the server if that fails.
        """
        self._service = service
        self._wyoming = asyncio.create_task(start_wyoming(service))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, service.drain.on_sigterm)

    async def _run(self) -> None:
        try:
            failure = await self._watch()
        except Exception:
            logger.exception("the watchdog has failed")
            failure = "nothing watches the engines"
        if failure:
            logger.critical("%s; exiting with status 1", failure)
            with suppress(asyncio.CancelledError):  # if vLLM begins its own exit meanwhile
                await asyncio.gather(self._end_calls(failure), asyncio.sleep(GRACE_SECONDS))
            raise SystemExit(1)
        await self._end_calls("the server is shutting down")
        signal.raise_signal(signal.SIGINT)  # its handler is still vLLM's
        while await self._client.is_healthy():
            await asyncio.sleep(CHECK_SECONDS)
        await asyncio.sleep(GRACE_SECONDS)  # an idle server has exited by then
        raise SystemExit(0)

    async def _watch(self) -> str | None:
        """Waits until the server should end, and returns the failure, if there is one."""
        replicas = ReplicaMetrics()
        while not (self._service and self._service.drain.is_over):
            if self._wyoming and self._wyoming.done() and self._wyoming.exception():
                return str(self._wyoming.exception())
            if not await self._count(replicas):
                if self._was_told_to_stop():
                    return None
                if not envs.VLLM_KEEP_ALIVE_ON_ENGINE_DEATH:
                    return "the engine is dead"
            await self._check_engines()
            await asyncio.sleep(CHECK_SECONDS)
        return None if self._was_told_to_stop() else "an engine is dead, and needs a restart"

    async def _end_calls(self, why: str) -> None:
        if self._service:
            self._service.end_sessions(why)
            await self._service.wait_for_endings()

    async def _count(self, replicas: ReplicaMetrics) -> bool:
        """Updates the replicas' metrics, and returns whether any replica is left."""
        if not await self._client.is_healthy():
            replicas.update(set())
            return False
        (pool,) = self._engine.engine.stage_pools
        living = set(pool.available_replica_ids())
        for replica in replicas.update(living):
            logger.error("replica %d is gone; still serving: %d", replica, len(living))
        return True

    async def _check_engines(self) -> None:
        """Kills hung local engines, and starts the drain if one is lost.

        A worker on another host is restarted there, and joins again.
        """
        await asyncio.to_thread(self._engines.check)
        is_kept = envs.VLLM_KEEP_ALIVE_ON_ENGINE_DEATH or self._was_told_to_stop()
        if self._engines.has_lost_one and self._service and not is_kept:
            self._service.drain.begin("a replica is lost")

    def _was_told_to_stop(self) -> bool:
        """Returns whether a signal came. One to the process group also ends the engines."""
        is_signalled = self._service is not None and self._service.drain.was_signalled
        return is_signalled or is_shutting_down(self._engine)
