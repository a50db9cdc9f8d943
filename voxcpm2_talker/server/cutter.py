"""Cuts a huge text in a process of its own, which ends as soon as its client has left.

Cutting is pure Python, and takes seconds for the longest texts. On a thread it could not be
stopped, and it would hold the interpreter's lock against every other request.
"""

import asyncio
import os
import pickle
import subprocess
import sys

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.synthesis.session import cut_on_a_thread
from voxcpm2_talker.text.prepared import PreparedText
from voxcpm2_talker.text.script import Script
from voxcpm2_talker.text.tags import Pause

MAX_BYTES_ON_A_THREAD = 128 << 10  # of UTF-8, which is about two hours of English
WORKER = "voxcpm2_talker.text.worker"


class ProcessCutter:
    """A session's `Cutter`. Huge texts take turns, so they occupy one core at most."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def __call__(
        self, script: Script, passage: str
    ) -> tuple[Script, list[PreparedText | Pause]]:
        if len(passage[: MAX_BYTES_ON_A_THREAD + 1].encode()) <= MAX_BYTES_ON_A_THREAD:
            return await cut_on_a_thread(script, passage)
        async with self._turn:
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", WORKER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # a signal to the server's group must let it drain
            )
            try:
                return await asyncio.to_thread(_exchange, worker, script, passage)
            finally:
                worker.kill()


def _exchange(
    worker: "subprocess.Popen[bytes]", script: Script, passage: str
) -> tuple[Script, list[PreparedText | Pause]]:
    answer, _ = worker.communicate(pickle.dumps((script, passage)))
    if worker.returncode:
        raise RuntimeError(f"the process that cuts the text ended with status {worker.returncode}")
    script, outcome = pickle.loads(answer)
    if isinstance(outcome, TalkerError):
        raise outcome
    return script, outcome
