"""Carries the worker's counts to the API process, through a small file.

vllm-omni's RPC would hold up new requests until it is answered, which a dead replica never does.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import NamedTuple

import psutil

from voxcpm2_talker.core.report import Report
from voxcpm2_talker.machine.heartbeat import BEAT_SECONDS, Heartbeat


def _prefix(pid: int) -> str:
    return f"voxcpm2-talker-{pid}-"


class ReportFile:
    """The file in which a worker publishes its report, and whose time is its heartbeat."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._folder = TemporaryDirectory(prefix=_prefix(os.getpid()), ignore_cleanup_errors=True)
        threading.Thread(target=self._touch_while_moving, args=(heartbeat,), daemon=True).start()

    def _touch_while_moving(self, heartbeat: Heartbeat) -> None:
        """Touches the file while the engine moves. Unlike a write, that works on a full disk."""
        while True:
            time.sleep(BEAT_SECONDS / 2)
            if heartbeat.is_moving():
                with suppress(OSError):  # with no file, nobody takes the engine for hung
                    os.utime(Path(self._folder.name, "report"))

    def write(self, report: Report) -> None:
        draft = Path(self._folder.name, "draft")
        with suppress(OSError):  # a full disk must not stop the engine
            draft.parent.mkdir(0o700, exist_ok=True)  # old temporary folders get swept away
            draft.write_text(json.dumps(report))
            draft.replace(draft.with_name("report"))

    def remove(self) -> None:
        self._folder.cleanup()


class Reports:
    """The latest report of each engine process that this process started, living or not."""

    def __init__(self) -> None:
        self._latest: dict[Path, Report] = {}
        self._lock = threading.Lock()

    def read(self) -> list[Report]:
        """Returns the reports. A dead engine's stays, since a sum that falls reads as a restart."""
        with self._lock:
            memory = {engine.report: engine.resident_bytes for engine in living_engines()}
            for path in {*self._latest, *memory}:
                with suppress(OSError, ValueError):
                    self._latest[path] = json.loads(path.read_text())
            return [
                report | {"alive": path in memory, "engine_resident_bytes": memory.get(path, 0)}
                for path, report in self._latest.items()
            ]


class EngineProcess(NamedTuple):
    process: psutil.Process
    report: Path
    touched: int
    resident_bytes: int


def living_engines() -> Iterator[EngineProcess]:
    """Yields the living descendants of this process that have a report."""
    for child in psutil.Process().children(recursive=True):
        with suppress(OSError, psutil.Error):
            paths = Path(gettempdir()).glob(f"{_prefix(child.pid)}*/report")
            # A killed engine leaves its file, and a container's next one has the same pid.
            newest = max(paths, key=lambda path: path.stat().st_mtime, default=None)
            if newest and child.status() != psutil.STATUS_ZOMBIE:
                yield EngineProcess(
                    child, newest, newest.stat().st_mtime_ns, child.memory_info().rss
                )
