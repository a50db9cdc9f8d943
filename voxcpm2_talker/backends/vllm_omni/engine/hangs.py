"""Kills an engine process that hangs. vllm-omni then treats it like any other that has died."""

import logging
from collections import defaultdict
from contextlib import suppress

import psutil

from voxcpm2_talker.backends.vllm_omni.engine.reports import living_engines
from voxcpm2_talker.machine.heartbeat import HangDetector, HeartbeatTimer

logger = logging.getLogger(__name__)


class EngineWatch:
    """Over the engines that this process started. Each touches its report while it is moving."""

    def __init__(self, hang_seconds: float) -> None:
        self.has_lost_one = False
        self._seconds, self._beats = hang_seconds, HeartbeatTimer()
        self._stalls: dict[psutil.Process, HangDetector] = defaultdict(
            lambda: HangDetector(hang_seconds)
        )
        self._touched: dict[psutil.Process, int] = {}

    def check(self) -> None:
        if not self._beats.is_due():
            return
        for engine in living_engines():
            has_moved = self._touched.get(engine.process) != engine.touched
            self._touched[engine.process] = engine.touched
            if self._stalls[engine.process].is_hung(has_moved):
                logger.critical("an engine has hung for %g s, and is killed", self._seconds)
                with suppress(psutil.NoSuchProcess):
                    engine.process.kill()
        self.has_lost_one = not all(map(_is_alive, self._touched))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
