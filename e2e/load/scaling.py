"""What a request costs at ten times the usual size, and how soon one past a limit is refused."""

import asyncio
import itertools
import statistics
import sys
import time

import numpy as np

from e2e.load.target import heading, open_target, parser, row, verdict
from e2e.server import ROUTE, body
from tests.sounds import speech, written

WORDS = "The next train leaves platform four at ten fifteen. "
REPEATS = 3
CLIP_NUMBERS = itertools.count(1)


def text_of(characters):
    return (WORDS * (characters // len(WORDS) + 1))[:characters]


def with_clip(seconds):
    """Uses a new clip each time, so that no cache answers."""
    samples = speech(48_000, seconds) * (1 - next(CLIP_NUMBERS) / 1000)
    return body(WORDS, ref_audio=written(np.stack([samples] * 2, 1), 48_000), max_new_tokens=1)


# name -> the usual size, and the requests for a size
SIZES = {
    "Text, characters": (100, lambda n: [body(text_of(n), max_new_tokens=1, segment_chars=0)]),
    "Clip and body, seconds": (6, lambda n: [with_clip(n)]),
    "Speech, patches": (20, lambda n: [body(WORDS * 2, max_new_tokens=n)]),
    "Solver steps": (10, lambda n: [body("Hello", max_new_tokens=4, inference_timesteps=n)]),
    "Requests at once": (8, lambda n: [body("Hello", max_new_tokens=2)] * n),
}
TOO_LARGE = {
    "10 million characters": lambda: body(text_of(10**7)),
    "An hour of flac": lambda: body(WORDS, ref_audio=written(np.zeros(3600 * 8000), 8000, "FLAC")),
}


async def timed(client, requests):
    began = time.perf_counter()
    responses = await asyncio.gather(*(client.post(ROUTE, json=sent) for sent in requests))
    return time.perf_counter() - began, responses


async def cost(client, make, size):
    times = []
    for _ in range(REPEATS):
        seconds, responses = await timed(client, make(size))
        if any(r.raise_for_status().headers["x-finish-reason"] != "length" for r in responses):
            raise SystemExit("A generation stopped early. Use a checkpoint that never stops.")
        times.append(seconds)
    return statistics.median(times)


async def run(target):
    heading("What grows", "Usual", "Cost at ten times that")
    async with target.client() as client:
        for usual, make in SIZES.values():  # a new server is still loading its tables
            await cost(client, make, usual)
        for name, (usual, make) in SIZES.items():
            small, large = [await cost(client, make, size) for size in (usual, 10 * usual)]
            row(name, usual, f"{large / small:.1f} times")
        usual = await cost(client, SIZES["Text, characters"][1], 100)
        print()
        heading("Past a limit", "Status", "Time, against one patch for 100 characters")
        for name, make in TOO_LARGE.items():
            seconds, (response,) = await timed(client, [make()])
            row(name, response.status_code, f"{seconds / usual:.2f}")


def main():
    with open_target(parser(__doc__).parse_args()) as target:
        asyncio.run(run(target))
        return verdict(target, [])


if __name__ == "__main__":
    sys.exit(main())
