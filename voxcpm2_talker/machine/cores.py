"""How many threads to compute on, and how they wait. It must be importable before torch."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# About a millisecond. That outlasts the gaps between a step's kernels, as it must on a virtual
# machine, whose cores are slow to wake.
SPINS = "40000"
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def spin_briefly() -> None:
    """Makes OpenMP's idle threads sleep sooner. It reads this once, when torch is imported.

    By default they spin for milliseconds. Beside a busy process, a thread then spends its turn on
    the core waiting for one that has none.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", SPINS)


def use_one_core() -> None:
    """Keeps the calling thread's torch operators on one core, and leaves the others to the steps.

    `torch.set_num_threads` would also set the count for every thread that starts later.
    """
    import torch

    torch.get_num_threads()  # torch applies its own count at a thread's first call
    with suppress(AttributeError, OSError, TypeError):  # this torch has no OpenMP
        ctypes.CDLL(None).omp_set_num_threads(1)


def usable_cores() -> int:
    """Returns the cores of the affinity mask, or fewer if a cgroup's quota pays for fewer."""
    if not hasattr(os, "sched_getaffinity"):  # only Linux has either
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """Yields the CPU quotas, in cores, of this process's cgroups (v1 or v2) and their parents."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for folder in (CGROUPS / controllers / each for each in (own, *own.parents)):
            match " ".join(_read(folder / name) for name in names).split():
                case [quota, period] if quota.isdecimal():  # not "max" or -1
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    """Returns the file's text, or nothing: a container sees only some of these files."""
    return path.read_text() if os.access(path, os.R_OK) else ""
