"""Who asks for what, and when. The English texts keep to the demo's words."""

import asyncio
import random

from e2e.load.outcomes import speak
from e2e.server import body
from e2e.voices import TRANSCRIPT
from tests.oracle import HIGH, LOW

SHORT = ["Thank you.", "Hello world.", "Please wait here.", "Good morning."]
MEDIUM = [
    "The next train leaves platform four at ten fifteen.",
    "Sorry, the bus from the north is delayed twenty minutes.",
    "Good morning! The flight is now boarding at gate seven.",
]
LONG = [
    "Good evening. The south station is closing at eleven thirty, please wait here, "
    "the last train arrives in twelve minutes.",
    "Good morning, the next train leaves platform four at ten fifteen, "
    "the last bus arrives in twenty minutes, the flight is now boarding at gate seven.",
]
CHINESE = ["你好，欢迎光临。", "下一班列车将在十点十五分从四号站台出发。"]
# The demo passes over Chinese in silence, so it gets some words that it can say as well.
CHINESE_FOR_THE_DEMO = [
    "你好，hello world.",
    "请稍等。 The next train leaves platform four. 谢谢。",
]
VOICES = [
    {"ref_audio": LOW},
    {"ref_audio": HIGH},
    {"ref_audio": HIGH, "ref_text": TRANSCRIPT},
    {"ref_audio": LOW, "ref_text": TRANSCRIPT, "mode": "ref_continuation"},
]


class Traffic:
    def __init__(self, client, is_demo, share=1.0):
        """`share` scales every count, for a shorter run."""
        self._client, self._share, self._random = client, share, random.Random(0)
        short, medium = CHINESE_FOR_THE_DEMO if is_demo else CHINESE
        self._short, self._medium = [*SHORT, short], [*MEDIUM, medium]

    def _count(self, full):
        return range(max(1, round(full * self._share)))

    def _request(self, texts, turn, **options):
        """Makes a request. Every third is streamed. Texts rotate, so a short run has all."""
        stream = "audio" if turn % 3 == 2 else None
        text, seed = texts[-1 - turn % len(texts)], self._random.getrandbits(31)
        return body(text, seed=seed, stream_format=stream, **options)

    async def _arrive(self, requests, gap):
        calls = []
        for request in requests:
            calls.append(asyncio.create_task(speak(self._client, request)))
            await asyncio.sleep(gap())
        return await asyncio.gather(*calls)

    async def steady(self, count=60):
        requests = [self._request(self._medium, turn) for turn in self._count(count)]
        return await self._arrive(requests, lambda: 0.5)

    async def poisson(self, count=80):
        sizes = self._short, self._medium, LONG
        requests = [self._request(sizes[turn % 3], turn // 3) for turn in self._count(count)]
        return await self._arrive(requests, lambda: self._random.expovariate(1 / 0.4))

    async def bursts(self, rounds=20):
        outcomes = []
        for first in self._count(rounds):
            turns = range(first, first + 4)
            requests = [self._request(texts, n) for n in turns for texts in (self._short, LONG)]
            outcomes += await self._arrive(requests, lambda: 0)
        return outcomes

    async def clones(self, count=30):
        requests = [
            self._request(self._medium, turn + turn // 4, **VOICES[turn % 4])
            for turn in self._count(count)
        ]
        return await self._arrive(requests, lambda: self._random.uniform(0.1, 1.0))

    async def mix(self):
        """Runs all four scenarios at once: 180 requests."""
        parts = self.steady(30), self.poisson(), self.bursts(5), self.clones()
        return [outcome for part in await asyncio.gather(*parts) for outcome in part]
