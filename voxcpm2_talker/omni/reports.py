"""Carries the worker's counts to the API process, through a small file.

vllm-omni's RPC would hold up new requests until it is answered, which a dead replica never does.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import psutil

Report = dict[str, Any]


def _prefix(pid: int) -> str:
    return f"voxcpm2-talker-{pid}-"


class ReportFile:
    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix=_prefix(os.getpid()), ignore_cleanup_errors=True)

    def write(self, report: Report) -> None:
        draft = Path(self._folder.name, "draft")
        with suppress(OSError):  # a full disk must not stop the engine
            draft.parent.mkdir(0o700, exist_ok=True)  # old temporary folders get swept away
            draft.write_text(json.dumps(report))
            draft.replace(draft.with_name("report"))

    def remove(self) -> None:
        self._folder.cleanup()


def read_reports() -> Iterator[Report]:
    """One from each living engine process that this process started."""
    for child in psutil.Process().children(recursive=True):
        with suppress(OSError, ValueError, psutil.Error):
            paths = Path(gettempdir()).glob(f"{_prefix(child.pid)}*/report")
            # A killed engine leaves its file, and a container's next one has the same pid.
            if newest := max(paths, key=lambda path: path.stat().st_mtime, default=None):
                memory = {"engine_resident_bytes": child.memory_info().rss}
                yield json.loads(newest.read_text()) | memory
