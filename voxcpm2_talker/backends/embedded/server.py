"""uvicorn's server, which lives as long as its engine and drains at SIGTERM."""

import asyncio
import logging
import os
import signal
import socket
from types import FrameType

import uvicorn

from voxcpm2_talker.backends.connections import IdleConnections
from voxcpm2_talker.backends.embedded.loop import Loop
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine.heartbeat import HangDetector, HeartbeatTimer
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.startup import start_wyoming

logger = logging.getLogger(__name__)


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, loop: Loop, service: Service, greeting: str) -> None:
        super().__init__(config)
        self._engine = loop
        self._service = service
        self._greeting = greeting
        self._hangs = HangDetector(service.settings.hang_seconds)
        self._timer = HeartbeatTimer()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._wyoming = await start_wyoming(self._service)
        await super().startup(sockets)

    async def main_loop(self) -> None:
        print(self._greeting, flush=True)
        watch = asyncio.create_task(IdleConnections(self).watch())
        await super().main_loop()
        watch.cancel()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM:
            self._service.drain.on_sigterm()
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if self._timer.is_due() and self._hangs.is_hung(self._engine.heartbeat.is_moving()):
            self._engine.stop(f"the engine has hung for {self._service.settings.hang_seconds:g} s")
        is_over = self._engine.fault is not None or self._service.drain.is_over
        return await super().on_tick(counter) or is_over

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        fault = self._engine.fault
        self._engine.stop("the server is shutting down")
        self._service.end_sessions(str(self._engine.fault))
        await self._service.wait_for_endings()
        await super().shutdown(sockets)
        verdict = f"the engine is dead; exiting with status 1: {fault}"
        if self._engine.heartbeat.is_in_a_step:  # Python's exit would wait for it, perhaps for ever
            logger.log(logging.CRITICAL if fault else logging.INFO, verdict if fault else "exiting")
            self._service.close()
            os._exit(1 if fault else 0)
        if fault:
            raise TalkerError(verdict)
