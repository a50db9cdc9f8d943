"""The talker's part of `/metrics`."""

from collections.abc import Callable, Iterator
from functools import partial

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from voxcpm2_talker.core.report import Report

PREFIX = "voxcpm2_"
GAUGES = {
    "live_states": "Requests in the registry",
    "kv_blocks_in_use": "KV blocks that requests hold",
    "voice_cache_bytes": "Size of the encoded clips that are kept",
    "live_stream_capacity": "Streams that can play without a gap, at the measured speed",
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
    "takes": ("finish_reason", "Generations that were spoken to their end, or to a limit"),
    "failures": ("cause", "Requests that failed in the engine"),
}
# No registry has these until `register` is called: vLLM imports this module for other models too.
_counter = partial(Counter, registry=None)
REFUSALS = _counter(f"{PREFIX}refusals", "Requests refused before the engine", ["cause"])
SPEECHES = _counter(f"{PREFIX}speeches", "Texts and turns, by how they ended", ["outcome"])
CALLS = _counter(f"{PREFIX}calls", "Requests and sockets that streamed audio", ["gaps"])
UNDERRUN = _counter(f"{PREFIX}underrun_seconds", "Time for which streams had run out of audio")
CALLER_REQUESTS = _counter(f"{PREFIX}caller_requests", "Ended requests", ["caller", "outcome"])
CALLER_CHARACTERS = _counter(f"{PREFIX}caller_characters", "Text that was charged", ["caller"])
CALLER_AUDIO = _counter(f"{PREFIX}caller_audio_seconds", "Audio that was sent", ["caller"])
FIRST_AUDIO = Histogram(
    f"{PREFIX}first_audio_seconds",
    "From a stream's text to its first audio",
    buckets=(0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 3, 5, 10, 30),
    registry=None,
)


def register(registry: CollectorRegistry, read_reports: Callable[[], list[Report]]) -> None:
    """Adds the server's metrics to `registry`, and those in the engines' reports."""
    by_caller = CALLER_REQUESTS, CALLER_CHARACTERS, CALLER_AUDIO
    for collector in (REFUSALS, SPEECHES, CALLS, UNDERRUN, FIRST_AUDIO, *by_caller):
        registry.register(collector)
    registry.register(EngineCollector(read_reports))
    # A series that first appears at 1 shows no increase.
    for outcome in ("done", "cancelled", "failed"):
        SPEECHES.labels(outcome)
    for gaps in ("none", "some"):
        CALLS.labels(gaps)


class ReplicaMetrics:
    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        self._living = Gauge(
            f"{PREFIX}replicas", "Replicas that take requests, on any host", registry=registry
        )
        self._lost = Counter(
            f"{PREFIX}replicas_lost", "Replicas that died or left", registry=registry
        )
        self._known: set[int] = set()

    def update(self, living: set[int]) -> set[int]:
        """Records the living replicas, and returns those that have gone since the last call."""
        gone = self._known - living
        self._known = living
        self._living.set(len(living))
        self._lost.inc(len(gone))
        return gone


class EngineCollector(Collector):
    """Reads the engines' reports at each scrape, and sums them over the replicas."""

    def __init__(self, read_reports: Callable[[], list[Report]]) -> None:
        self._read_reports = read_reports

    def collect(self) -> Iterator[Metric]:
        replicas = self._read_reports()
        if not replicas:  # a sample of zero would be a claim
            return
        living = [report for report in replicas if report["alive"]]
        yield GaugeMetricFamily(f"{PREFIX}local_replicas", "Living engines here", value=len(living))
        for name, text in GAUGES.items():
            yield GaugeMetricFamily(PREFIX + name, text, value=sum(r[name] for r in living))
        for name, text in COUNTERS.items():
            yield CounterMetricFamily(PREFIX + name, text, value=sum(r[name] for r in replicas))
        for name, (label, text) in LABELLED.items():
            family = CounterMetricFamily(PREFIX + name, text, labels=[label])
            for value in replicas[0][name]:
                family.add_metric([value], sum(report[name][value] for report in replicas))
            yield family
