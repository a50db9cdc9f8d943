"""What the `listeners` scenario runs beside a live caller."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from voxcpm2_talker.cli.bench.jobs import KINDS, Kind, make_job
from voxcpm2_talker.cli.bench.targets.remote import NO_ANSWER, SPEECH, Refused, Remote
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


# Each name's clients, and what each of them sends again and again.
LOADS: dict[str, tuple[int, Callable[[], Post]]] = {
    "a batch of 32": (1, batch),
    "8 books": (8, lambda: buffered(BOOK)),
    "12 buffered requests": (12, buffered),
    "3 requests of 100 steps": (3, lambda: buffered(inference_timesteps=100)),
}


@contextmanager
def running(server: Remote, clients: int, work: Callable[[], object]) -> Iterator[None]:
    """Each client repeats `work`, and waits after a 429. At the end they all hang up."""
    is_over, errors = threading.Event(), list[Exception]()

    def repeat() -> None:
        while not is_over.is_set():
            try:
                work()
            except Refused as refusal:
                is_over.wait(refusal.seconds * random.uniform(0.5, 1.5))
            except (TalkerError, *NO_ANSWER) as error:
                errors.extend([] if is_over.is_set() else [error])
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
                server.hang_up()
                thread.join(0.1)
    if errors:
        raise TalkerError(f"a client beside the caller failed: {errors[0]}")
