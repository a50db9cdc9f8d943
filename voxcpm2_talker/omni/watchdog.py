"""Ends the server once its last replica is gone, with a status that tells a supervisor why.

After a crash, vllm-omni alone would answer every request with an error for ever. After SIGTERM it
would wait for the requests in flight, which have no engine left to end them.
"""

import asyncio
import logging
from typing import Any

from prometheus_client import Counter, Gauge
from vllm import envs
from vllm.v1.engine.exceptions import EngineDeadError

from voxcpm2_talker.omni.metrics import PREFIX

logger = logging.getLogger(__name__)

CHECK_SECONDS = 0.25
GRACE_SECONDS = 2.0  # for the errors of the requests in flight to reach their clients


async def exit_with_the_engine(engine: Any) -> None:
    await _watch_replicas(engine)
    if engine._shutdown_called:
        await asyncio.sleep(GRACE_SECONDS)  # an idle server has exited by then
        raise SystemExit(0)
    if not envs.VLLM_KEEP_ALIVE_ON_ENGINE_DEATH:
        logger.critical("the engine is dead; exiting with status 1")
        try:
            await asyncio.sleep(GRACE_SECONDS)
        finally:  # also if vLLM begins its own exit meanwhile, and cancels this task
            raise SystemExit(1)


async def _watch_replicas(engine: Any) -> None:
    """Until none is left. `/health` says nothing before then, so the metrics do."""
    gauge = Gauge(f"{PREFIX}replicas", "Replicas that take requests, on any host")
    lost = Counter(f"{PREFIX}replicas_lost", "Replicas that died or left")
    (pool,), known = engine.engine.stage_pools, set[int]()
    while await _is_healthy(engine):
        living = set(pool.available_replica_ids())
        for replica in known - living:
            lost.inc()
            logger.error("replica %d is gone; still serving: %d", replica, len(living))
        gauge.set(len(known := living))
        await asyncio.sleep(CHECK_SECONDS)
    gauge.set(0)
    lost.inc(len(known))


async def _is_healthy(engine: Any) -> bool:
    try:
        await engine.check_health()
    except EngineDeadError:
        return False
    return True
