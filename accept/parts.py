"""The parts of an acceptance run, their order, and their shares of the time."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from accept.machine import Machine

NAMES = ("kernels", "graphs", "adapters", "doctor", "parity", "whisper", "bench")
# Named one by one, since most other files need packages that a bare machine lacks.
KERNEL_TESTS = "tests/kernels/test_results.py"
GRAPH_TESTS = "tests/cuda_graphs/test_cuda.py"
ADAPTER_TESTS = "tests/cuda_graphs/test_lora_cuda.py"
PYTEST = ("pytest", "-q", "--tb=short", "--show-capture=log", "-p", "no:cacheprovider")

MIN_SECONDS = 570  # leaves room in ten minutes for the last part to stop

STREAMS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
SMALL_CARD_BYTES = 14 << 30  # below it, the weights leave no workspace for 256 streams
GPU_WORK = ("--scenarios=short,long", "--rounds=2", "--max-new-tokens=50")
CPU_WORK = ("--scenarios=short", "--rounds=1", "--max-new-tokens=8")
BENCH_FILES = {"--json": "bench.json", "--plot": "bench.png"}


@dataclass(frozen=True)
class Part:
    name: str
    command: list[str]  # after `python -m`
    seconds: float  # the time that the parts before it must leave to it
    is_markdown: bool = False
    # Required in the last line, for a command that also exits with 0 when not all is well.
    must_say: str = ""
    environment: dict[str, str] = field(default_factory=dict)


def plan(machine: Machine, args: Namespace) -> Iterator[Part]:
    yield from _gpu_tests() if machine.gpu else _cpu_tests()
    doctor = ["voxcpm2_talker", "doctor", *filter(None, [args.model]), "--whisper=off"]
    yield Part("doctor", doctor, 110, is_markdown=True, must_say="Every check passed")
    if args.model:
        yield Part("parity", ["accept.parity", args.model], 70, is_markdown=True)
        yield Part("whisper", ["accept.whisper", args.model, args.whisper], 60, is_markdown=True)
    yield Part("bench", _bench(machine, args.model, args.out), 130, is_markdown=True)


def _gpu_tests() -> Iterator[Part]:
    """Yields a part for each test file, since a device fault fails all later tests in a process."""
    yield Part("kernels", [*PYTEST, KERNEL_TESTS], 180)  # most of it goes to compiling
    yield Part("graphs", [*PYTEST, GRAPH_TESTS], 100)
    yield Part("adapters", [*PYTEST, ADAPTER_TESTS], 50)


def _cpu_tests() -> Iterator[Part]:
    """Yields the CPU's parts. Triton's slow interpreter gets one test, and the others skip."""
    checked = [*PYTEST, KERNEL_TESTS, "-k", "start_up_check"]
    yield Part("kernels", checked, 60, environment={"TRITON_INTERPRET": "1"})
    yield Part("graphs", [*PYTEST, GRAPH_TESTS], 20)
    yield Part("adapters", [*PYTEST, ADAPTER_TESTS], 20)


def max_streams(machine: Machine) -> int:
    if not machine.gpu:
        return 8
    return 32 if machine.gpu_bytes < SMALL_CARD_BYTES else STREAMS[-1]


def _bench(machine: Machine, model: str | None, out: Path) -> list[str]:
    levels = ",".join(str(streams) for streams in STREAMS if streams <= max_streams(machine))
    work = GPU_WORK if machine.gpu else CPU_WORK
    files = (f"{flag}={out / name}" for flag, name in BENCH_FILES.items())
    named = [f"--model={model}"] if model else []
    return ["voxcpm2_talker", "bench", f"--concurrency={levels}", *work, *files, *named]


def seconds_for(parts: Iterable[Part]) -> float:
    """Returns the time for a whole run. The parts that a model adds take none from the others."""
    return max(MIN_SECONDS, sum(part.seconds for part in parts))


def budget(to_come: list[Part], left: float) -> float:
    """Returns the first part's seconds: all that the later ones do not need, or else its share."""
    own = to_come[0].seconds
    needed = sum(part.seconds for part in to_come)
    return max(0, left - (needed - own), left * own / needed)
