"""Runs long preparations in child processes of low priority, and bounds how many run and wait."""

import asyncio
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from voxcpm2_talker.environment import SETTINGS_VARIABLE
from voxcpm2_talker.errors import QueueFullError
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.server.preparation.job import Job, Prepared

MAX_UPLOADS = 16  # that arrive, wait or run. Each may hold a temporary file
MAX_CHILDREN = 2  # each takes a core, and with Whisper a gigabyte
NICENESS = 10  # a tenth of a busy core. At 19 a busy server would hardly ever finish one
POLL_SECONDS = 0.1
ONE_CPU_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "CUDA_VISIBLE_DEVICES": "",
}
SECRETS = SETTINGS_VARIABLE, "VLLM_API_KEY"

# These limits protect the machine, so they are the process's.
_uploads = threading.Semaphore(MAX_UPLOADS)
_waiters = ThreadPoolExecutor(MAX_CHILDREN, "voxcpm2-recordings")


class TooManyUploadsError(QueueFullError):
    limited = "uploads at once"


@dataclass
class _Wishes:
    """What the event loop tells the thread that waits for a child."""

    is_abandoned: bool = False
    must_give_way: bool = False  # to a live stream


@contextmanager
def upload_slot() -> Iterator[None]:
    if not _uploads.acquire(blocking=False):
        raise TooManyUploadsError(MAX_UPLOADS)
    try:
        yield
    finally:
        _uploads.release()


async def prepare_in_child(file: BinaryIO, job: Job, admission: Admission) -> Prepared:
    """Does the job when its turn comes. Cancelling kills the child, or keeps it from starting."""
    wishes = _Wishes()
    result = asyncio.wrap_future(_waiters.submit(_run, file, job, wishes))
    try:
        while not result.done():
            wishes.must_give_way = bool(admission.live_streams)
            await asyncio.wait([result], timeout=POLL_SECONDS)
        return result.result()
    finally:
        wishes.is_abandoned = True
        result.cancel()


def _run(file: BinaryIO, job: Job, wishes: _Wishes) -> Prepared:
    with _start(file, job) as child:
        try:
            output = _output_of(child, wishes)
        finally:
            child.kill()
    if child.returncode:
        raise ChildProcessError(f"its process ended with status {child.returncode}")
    result: Prepared | Exception = pickle.loads(output)
    if isinstance(result, Exception):
        raise result
    return result


def _start(file: BinaryIO, job: Job) -> subprocess.Popen[bytes]:
    """Starts a child. The job travels in a file, since any user can read a process's arguments."""
    environment = {name: value for name, value in os.environ.items() if name not in SECRETS}
    environment |= ONE_CPU_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with tempfile.TemporaryFile() as job_file:
        pickle.dump(job, job_file)
        job_file.seek(0)
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.child", str(job_file.fileno())],
            stdin=file,
            stdout=subprocess.PIPE,
            pass_fds=[job_file.fileno()],
            env=environment,
        )
    with suppress(ProcessLookupError):  # it has failed already
        os.setpriority(os.PRIO_PROCESS, child.pid, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS)
    return child


def _output_of(child: subprocess.Popen[bytes], wishes: _Wishes) -> bytes:
    while not wishes.is_abandoned:
        if wishes.must_give_way:
            _use_only_idle_cores(child.pid)
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=POLL_SECONDS)[0]
    raise ChildProcessError("its client has left")


def _use_only_idle_cores(pid: int) -> None:
    """Gives a process Linux's idle policy, for good.

    However nice a process is, Linux counts its core as busy and puts two of the engine's threads
    on another. The policy is not used from the start, since other programs could then starve it.
    """
    with suppress(AttributeError, OSError):  # this is not Linux, or the process has ended
        os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
