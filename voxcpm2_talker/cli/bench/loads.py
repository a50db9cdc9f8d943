"""The background loads that the `listeners` scenario runs beside a live stream."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from voxcpm2_talker.cli.bench.jobs import KINDS, Kind, make_job
from voxcpm2_talker.cli.bench.targets.remote import Remote
from voxcpm2_talker.client.api import SPEECH
from voxcpm2_talker.client.errors import BusyError
from voxcpm2_talker.errors import TalkerError

Post = tuple[str, dict[str, Any]]  # a route and a body

BOOK = Kind(words=3000, patches=0)
SETTLING_SECONDS = 1.5


def buffered(kind: Kind = KINDS["long"], **extra_params: int) -> Post:
    job = make_job(kind, random.Random())
    cap = {"max_new_tokens": job.patches} if job.patches else {}
    body = {"input": job.text, "seed": job.seed, "extra_params": extra_params}
    return SPEECH, body | cap | {"response_format": "wav"}


def batch() -> Post:
    items = [buffered(replace(KINDS["long"], words=20))[1] for _ in range(32)]
    return f"{SPEECH}/batch", {"items": items}


# Each load's number of clients, and the request that each of them repeats.
LOADS: dict[str, tuple[int, Callable[[], Post]]] = {
    "a batch of 32": (1, batch),
    "8 books": (8, lambda: buffered(BOOK)),
    "12 buffered requests": (12, buffered),
    "3 requests of 100 steps": (3, lambda: buffered(inference_timesteps=100)),
}


@contextmanager
def running(server: Remote, clients: int, work: Callable[[], object]) -> Iterator[None]:
    """Runs `clients` threads that repeat `work` and wait after a 429, then disconnects them."""
    is_over = threading.Event()
    errors: list[TalkerError] = []

    def repeat() -> None:
        while not is_over.is_set():
            try:
                work()
            except BusyError as error:
                is_over.wait(error.retry_after * random.uniform(0.5, 1.5))
            except TalkerError as error:
                if not is_over.is_set():
                    errors.append(error)
                return

    threads = [threading.Thread(target=repeat, daemon=True) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        is_over.set()
        for thread in threads:
            while thread.is_alive():
                server.client.disconnect()
                thread.join(0.1)
    if errors:
        raise TalkerError(f"a client of the background load failed: {errors[0]}")
