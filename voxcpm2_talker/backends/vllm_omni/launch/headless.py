"""A worker that serves a head on another host, and has no API of its own."""

import logging
import os
import threading
import time
from collections.abc import Callable

from voxcpm2_talker.backends.vllm_omni.engine.hangs import EngineWatch
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine.heartbeat import BEAT_SECONDS
from voxcpm2_talker.server.config import Settings

logger = logging.getLogger(__name__)


def run_worker(main: Callable[[], None], settings: Settings, metrics_port: int | None) -> None:
    """Runs vLLM's `main` beside a watch for hangs, and beside a metrics server if asked."""
    if metrics_port is not None:
        _serve_metrics(settings.host, metrics_port)
    threading.Thread(target=_watch_for_hangs, args=[settings.hang_seconds], daemon=True).start()
    main()
    # A signal leaves by SystemExit. After a crash vllm-omni returns, as if all were well.
    raise TalkerError("the worker's engines are dead; exiting with status 1")


def _watch_for_hangs(hang_seconds: float) -> None:
    try:
        engines = EngineWatch(hang_seconds)
        while True:
            engines.check()
            time.sleep(BEAT_SECONDS)
    except Exception:
        logger.critical("the watchdog has failed; exiting with status 1", exc_info=True)
        os._exit(1)  # from a thread, nothing else ends the process


def _serve_metrics(host: str, port: int) -> None:
    """Serves this worker's metrics, since the head cannot read a remote engine's reports."""
    from prometheus_client import CollectorRegistry, start_http_server

    from voxcpm2_talker.backends.vllm_omni.engine.reports import Reports
    from voxcpm2_talker.server.metrics import EngineCollector

    registry = CollectorRegistry()
    registry.register(EngineCollector(Reports().read))
    try:
        start_http_server(port, host or "0.0.0.0", registry)
    except OSError as error:
        raise TalkerError(f"--metrics-port: cannot listen on {host}:{port}: {error}") from error
