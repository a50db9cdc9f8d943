"""Thousands of requests, a third of them abandoned. Memory and loudness should stay flat."""

import asyncio
import random
import sys
import time
from contextlib import suppress

import numpy as np

from e2e.load.outcomes import speak
from e2e.load.scenarios import LONG, SHORT
from e2e.load.target import heading, open_target, parser, row, verdict
from e2e.server import ROUTE, body
from tests.sounds import speech, written

CLIENTS = 24
ENGINE_MEMORY = "voxcpm2_engine_resident_bytes"
HELD = "voxcpm2_live_states", "voxcpm2_kv_blocks_in_use"
MAX_GROWTH, MAX_DRIFT = 1.05, 0.1  # from the second window to the last


def request(number, text, clip):
    """Returns a request. One in five clones, by turns a known voice and a new one."""
    if number % 5:
        return body(text, seed=number)
    level = 1 - number * 1e-5 if number % 10 else 1
    return body(text, seed=number, ref_audio=written(clip * level, 16_000))


async def abandon(client, number, clip):
    """Abandons a request: after its first audio, or at any moment, streamed or buffered."""
    kind, sent = number // 3 % 3, request(number, LONG[0], clip)
    sent["stream_format"] = ["audio", "sse", None][kind]
    with suppress(TimeoutError):
        async with (
            asyncio.timeout(random.Random(number).uniform(0.01, 0.6) if kind else None),
            client.stream("POST", ROUTE, json=sent) as response,
        ):
            if response.status_code == 429:  # it leaves before it has begun
                return
            async for _ in response.raise_for_status().aiter_bytes():
                if not kind:
                    break


async def window(client, numbers, clip):
    outcomes, queue = [], iter(numbers)

    async def one_client():
        for number in queue:
            if number % 3 == 2:
                await abandon(client, number, clip)
            else:
                outcomes.append(await speak(client, request(number, SHORT[number % 4], clip)))

    await asyncio.gather(*(one_client() for _ in range(CLIENTS)))
    return outcomes


def at_rest(target):
    """Returns the metrics once nothing is held, or as they are after half a minute."""
    deadline = time.monotonic() + 30
    while any((now := target.metrics())[name] for name in HELD) and time.monotonic() < deadline:
        time.sleep(0.2)
    return now


async def run(target, count, windows=10):
    """Gives the faults, and each window's two memory figures and its loudness."""
    faults, figures, clip = [], [], speech(16_000, seconds=3)
    heading("Requests", "Failures", "States", "Blocks", "API, MB", "Engine, MB", "Loudness")
    async with target.client() as client:
        for numbers in np.array_split(range(count), windows):
            outcomes = await window(client, numbers.tolist(), clip)
            now = at_rest(target)
            faults += [outcome.fault for outcome in outcomes if outcome.fault]
            faults += [f"{name} stays at {now[name]}" for name in HELD if now[name]]
            loudness = np.mean([outcome.loudness for outcome in outcomes])
            # The embedded server is one process.
            sizes = now.get("process_resident_memory_bytes", now[ENGINE_MEMORY]), now[ENGINE_MEMORY]
            figures.append([*sizes, loudness])
            held, memory = (int(now[n]) for n in HELD), (round(size / 1e6) for size in sizes)
            row(numbers[-1] + 1, len(faults), *held, *memory, f"{loudness:.4f}")
    return faults, np.array(figures)


def main():
    options = parser(__doc__)
    options.add_argument("--requests", type=int, default=5000)
    args = options.parse_args()
    with open_target(args) as target:
        faults, figures = asyncio.run(run(target, args.requests))
        api, engine, loudness = figures[-1] / figures[1]
        print(
            f"\nLast window / second: API {api:.3f}, engine {engine:.3f}, loudness {loudness:.3f}"
        )
        if max(api, engine) > MAX_GROWTH or abs(loudness - 1) > MAX_DRIFT:
            faults.append("memory or loudness is not flat")
        return verdict(target, faults)


if __name__ == "__main__":
    sys.exit(main())
