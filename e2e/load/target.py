"""The server under test: a URL that you give, or one that is started for the run."""

import argparse
import os
import re
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from e2e.server import LIVE_STREAMS, metrics_of, running

ALARMS = re.compile(r"EngineDead|illegal (memory )?access|Traceback|\bNaN\b|out of bounds", re.I)


@dataclass
class Target:
    url: str
    log_path: Path | None = None
    api_key: str | None = None

    def __post_init__(self):
        # Only what the run adds counts: vllm-omni's start-up mentions NaN.
        self._log_start = self.log_path.stat().st_size if self.log_path else 0
        self._headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def client(self):
        """Returns a client that reuses no connection, which the server might just be closing."""
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx.AsyncClient(
            base_url=self.url, headers=self._headers, timeout=900, limits=limits, trust_env=False
        )

    def get(self, path):
        response = httpx.get(self.url + path, headers=self._headers, timeout=60, trust_env=False)
        return response.raise_for_status()

    def metrics(self):
        return metrics_of(self.get("/metrics").text)

    @property
    def is_demo(self):
        return self.get("/v1/models").json()["data"][0]["id"] == "demo"

    def alarms(self):
        added = self.log_path.read_bytes()[self._log_start :] if self.log_path else b""
        return [line for line in added.decode(errors="replace").splitlines() if ALARMS.search(line)]


def parser(description):
    options = argparse.ArgumentParser(description=description)
    where = options.add_mutually_exclusive_group()
    where.add_argument("--url", help="a running server of yours; its key is read from VLLM_API_KEY")
    where.add_argument("--model", default="demo", help="start a server (default: %(default)s)")
    options.add_argument("--engine", default="vllm-omni", help="of a server that is started")
    options.add_argument("--log", type=Path, help="with --url: that server's log, to be checked")
    return options


@contextmanager
def open_target(args):
    key = os.environ.get("VLLM_API_KEY")
    if args.url:
        yield Target(args.url.rstrip("/"), args.log, key)
        return
    folder = Path(tempfile.mkdtemp(prefix="load-"))
    print(f"Starting a server. Its log is in {folder}", flush=True)
    model = Path(args.model).resolve() if Path(args.model).is_dir() else args.model
    command = ["voxcpm2-talker", "serve", model, "--engine", args.engine]
    with running(command, folder, **{LIVE_STREAMS: "auto"}) as server:
        yield Target(server.url, server.log_path, key)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*names):
    row(*names)
    row(*["---"] * len(names))


def verdict(target, faults):
    """Prints what went wrong, and gives the exit status."""
    alarms = target.alarms()
    log = f"{len(alarms)} alarming lines in the log" if target.log_path else "log not checked"
    print(*faults[:20], *alarms[:20], f"\n{len(faults)} failures; {log}", sep="\n")
    return 1 if faults or alarms else 0
