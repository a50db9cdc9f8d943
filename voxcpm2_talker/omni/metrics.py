"""The talker's part of `/metrics`. The counts live in the engine process, and a scrape asks."""

import asyncio
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from typing import Any

from prometheus_client import Counter
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

PREFIX = "voxcpm2_"
GAUGES = {
    "live_states": "Requests in the registry",
    "kv_blocks_in_use": "KV blocks that requests hold",
    "voice_cache_bytes": "Size of the encoded clips that are kept",
    "engine_resident_bytes": "Resident memory of the engine process",
}
COUNTERS = {
    "replays": "Decode passes that were replayed from graphs",
    "eager_steps": "Decode passes that ran eagerly, wholly or in part",
    "mixed_steps": "Steps in which a prefill ran beside a decode",
    "refused_replays": "Passes that the check stopped before their launch",
    "preemptions": "Times that a request lost its KV blocks to another",
    "reused_positions": "Prompt positions that came from the prefix cache",
    "voice_cache_hits": "Clips that did not need encoding",
    "voice_cache_misses": "Clips that were encoded",
}
LABELLED = {
    "takes": ("finish_reason", "Takes that were spoken to their end, or to a limit"),
    "failures": ("cause", "Requests that failed in the engine"),
}
REFUSALS = Counter(f"{PREFIX}refusals", "Requests refused before the engine", ["cause"])
# The question holds up new requests until the step in progress ends, so it is not asked often.
MIN_SECONDS_APART = 1.0
PATIENCE_SECONDS = 5.0


class EngineCollector(Collector):
    def __init__(self, engine: Any) -> None:
        self._engine, self._loop = engine, asyncio.get_running_loop()
        self._loop_thread = threading.current_thread()
        self._lock = threading.Lock()
        self._question: Future[None] | None = None
        self._answered_at = 0.0
        self._replicas: list[dict[str, Any]] = []

    def describe(self) -> list[Metric]:
        """Without this, registering would scrape."""
        return []

    def collect(self) -> Iterator[Metric]:
        question = self._ask()
        if threading.current_thread() is not self._loop_thread:
            wait([question], PATIENCE_SECONDS)
        return families(self._replicas)

    def _ask(self) -> Future[None]:
        with self._lock:
            is_old = time.monotonic() - self._answered_at > MIN_SECONDS_APART
            if self._question is None or (self._question.done() and is_old):
                self._question = asyncio.run_coroutine_threadsafe(self._refresh(), self._loop)
            return self._question

    async def _refresh(self) -> None:
        answers = await self._engine.collective_rpc("report", timeout=PATIENCE_SECONDS)
        # A replica answers with a list of its workers' reports. A dead one gives an error's dict.
        self._replicas = [answer[0] for answer in answers if isinstance(answer, list)]
        self._answered_at = time.monotonic()


def families(replicas: list[dict[str, Any]]) -> Iterator[Metric]:
    """Summed over the replicas. With no report there is no sample, since zero would be a claim."""
    if not replicas:
        return
    for kind, names in ((GaugeMetricFamily, GAUGES), (CounterMetricFamily, COUNTERS)):
        for name, text in names.items():
            yield kind(PREFIX + name, text, value=sum(report[name] for report in replicas))
    for name, (label, text) in LABELLED.items():
        family = CounterMetricFamily(PREFIX + name, text, labels=[label])
        for value in replicas[0][name]:
            family.add_metric([value], sum(report[name][value] for report in replicas))
        yield family
