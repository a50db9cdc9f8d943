"""Collects the talker's counts for the metrics."""

from typing import Any

from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.scheduling.capacity import Capacity

Report = dict[str, Any]


def report_of(talker: Talker, blocks_in_use: int, preemptions: int, capacity: Capacity) -> Report:
    """Returns the talker's counts together with the scheduler's, which the caller passes in."""
    stats = talker.stats
    runner = talker.runner
    voices = talker.clip_encoder.voices
    return {
        "live_states": len(talker.registry),
        "kv_blocks_in_use": blocks_in_use,
        "voice_cache_bytes": voices.nbytes,
        "live_stream_capacity": capacity.streams,
        "costs": capacity.costs,
        "prefill_seconds": capacity.prefill,
        "replays": runner.replays,
        "eager_steps": runner.eager_steps,
        "mixed_steps": stats.mixed_steps,
        "refused_replays": stats.refused_replays,
        "preemptions": preemptions,
        "reused_positions": stats.reused_positions,
        "voice_cache_hits": voices.hits,
        "voice_cache_misses": voices.misses,
        "takes": dict(stats.generations),
        "failures": dict(stats.failures),
    }
