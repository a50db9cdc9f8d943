"""Staggered clients."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.oracle import HIGH, LOW

CLONES = [
    {"ref_audio": LOW},
    {"ref_audio": HIGH, "ref_text": "In the clip. "},
    {"ref_audio": LOW, "ref_text": "Other words. ", "mode": "ref_continuation"},
]
SOLVERS = [{}, {}, {"cfg_value": 1.5}, {}, {"inference_timesteps": 6}]
LONG = {"text": "A long request goes on and on, and nobody may disturb it.", "seed": 27}
SHORTS = [{"text": f"Short {i}", "seed": i, "max_new_tokens": 4} for i in range(5)]


def mixed_requests(count):
    """Returns requests of which every other one is cloned, some with their own solver settings."""
    return [
        {"text": f"Request {i}, " + "and more " * (i % 4), "seed": 100 + i, "max_new_tokens": 20}
        | (CLONES[i % 3] if i % 2 else {})
        | SOLVERS[i % 5]
        for i in range(count)
    ]


def staggered(server, requests, mean_gap):
    """Sends the requests at random gaps, and returns their audio. One in three is streamed."""
    gaps, calls = random.Random(0), []
    with ThreadPoolExecutor(len(requests)) as pool:
        for i, request in enumerate(requests):
            calls.append(pool.submit(server.speak if i % 3 else server.stream, **request))
            time.sleep(gaps.expovariate(1 / mean_gap))
    return [call.result() for call in calls]


def mixed(steps):
    return [step for step in steps if step["prefill"] and step["decode"]]
