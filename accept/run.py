"""Runs one part within its time, and keeps what it printed however it ends."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Literal

from accept.parts import Part

Status = Literal["passed", "skipped", "FAILED", "CUT OFF", "NOT RUN"]

CANNOT_RUN = 77  # a part's exit status when something that it needs is missing
GRACE = 8  # seconds in which an interrupted part prints what it has
ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # whichever the machine happens to have
    "TQDM_DISABLE": "1",
}


@dataclass(frozen=True)
class Outcome:
    part: Part
    status: Status
    seconds: float
    printed: str
    logged: str


def run(part: Part, seconds: float) -> Outcome:
    began = time.monotonic()
    # Files, since a pipe stays open for as long as any process that the part left behind.
    with TemporaryFile() as out, TemporaryFile() as err:
        process = subprocess.Popen(
            [sys.executable, "-m", *part.command],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            env=os.environ | ENVIRONMENT | part.environment,
            start_new_session=True,
        )
        code = _wait(process, seconds)
        out.seek(0)
        err.seek(0)
        printed, logged = (file.read().decode(errors="replace").strip() for file in (out, err))
    return Outcome(part, _status(part, code, printed), time.monotonic() - began, printed, logged)


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Returns the exit status, or None if the process ran out of time.

    In that case it first gets a Ctrl-C, on which each part prints what it has.
    """
    try:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(max(seconds - GRACE, seconds / 2))
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(min(GRACE, seconds / 2))
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # a hung driver can hold a killed process
            process.wait(GRACE)


def _status(part: Part, code: int | None, printed: str) -> Status:
    last_line = printed.rpartition("\n")[2]
    if code is None:
        return "CUT OFF"
    if code == CANNOT_RUN:
        return "NOT RUN"
    if code or part.must_say not in last_line:
        return "FAILED"
    return "skipped" if re.match(r"\d+ skipped", last_line) else "passed"  # pytest's summary
