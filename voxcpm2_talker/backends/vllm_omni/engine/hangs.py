"""Kills an engine process that hangs. vllm-omni then treats it like any other that has died."""

import logging
from collections import defaultdict
from contextlib import suppress

import psutil

from voxcpm2_talker.backends.vllm_omni.engine.reports import living_engines
from voxcpm2_talker.machine.heartbeat import HangDetector, HeartbeatTimer

logger = logging.getLogger(__name__)


class EngineWatch:
    """Watches the engines that this process started. Each touches its report while it moves."""

    def __init__(self, hang_seconds: float) -> None:
        self.has_lost_one = False
        self._seconds = hang_seconds
        self._timer = HeartbeatTimer()
        self._detectors: dict[psutil.Process, HangDetector] = defaultdict(
            lambda: HangDetector(hang_seconds)
        )
        self._touched: dict[psutil.Process, int] = {}

    def check(self) -> None:
        if not self._timer.is_due():
            return
        for engine in living_engines():
            has_moved = self._touched.get(engine.process) != engine.touched
            self._touched[engine.process] = engine.touched
            if self._detectors[engine.process].is_hung(has_moved):
                logger.critical("an engine has hung for %g s, and is killed", self._seconds)
                with suppress(psutil.NoSuchProcess):
                    engine.process.kill()
        self.has_lost_one = not all(map(_is_alive, self._touched))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
