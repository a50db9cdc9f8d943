"""Measures processes in alternation, each with the code of its own checkout."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parents[1]
ENVIRONMENT = dict(os.environ)  # before this checkout's package adds to it

Figures = list[float]


class Worker:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def __call__(self) -> Figures:
        """Measures one round."""
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        return list(json.loads(self._process.stdout.readline() or sys.exit("a worker failed")))

    @property
    def resident_bytes(self) -> int:
        return psutil.Process(self._process.pid).memory_info().rss


@contextmanager
def worker(checkout: Path, job: str, *args: object, env: Mapping[str, str]) -> Iterator[Worker]:
    """Starts a worker in a checkout. `job` names a module whose `rounds(*args)` yields figures."""
    if not (checkout / "voxcpm2_talker").is_dir():
        sys.exit(f"{checkout} is not a checkout of voxcpm2-talker")
    order = json.dumps([str(checkout.resolve()), job, args])
    with subprocess.Popen(
        [sys.executable, "-m", __name__, order],
        cwd=checkout,
        env={**ENVIRONMENT, "TQDM_DISABLE": "1", **env},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        one_round = Worker(process)
        one_round()  # it loads and warms up before the next one starts
        yield one_round


@contextmanager
def together(workers: Sequence[AbstractContextManager[Worker]]) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        yield [stack.enter_context(each) for each in workers]


def in_turns(workers: Sequence[Callable[[], Figures]], rounds: int) -> NDArray[np.float64]:
    """Returns [rounds, workers, figures]. They take turns, so a noisy spell falls on all."""
    return np.array([[each() for each in workers] for _ in range(rounds)])


def medians(workers: Sequence[Callable[[], Figures]], rounds: int) -> list[Figures]:
    return list(np.median(in_turns(workers, rounds), 0).tolist())


def print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_heads(*heads: str) -> None:
    print_row(*heads)
    print_row(*["---"] * len(heads))


def _serve(checkout: str, job: str, args: list[object]) -> None:
    sys.path.insert(0, checkout)
    import_module("voxcpm2_talker")  # before torch, as its own commands do
    rounds = import_module(job).rounds(*args)
    for _ in sys.stdin:
        print(json.dumps(next(rounds)), flush=True)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
