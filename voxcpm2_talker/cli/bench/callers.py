"""The `callers` scenario: first audio with 1,000 callers, beside a server without keys.

Both servers run in this process on one engine, so that they differ in nothing else. A bare
machine lacks their libraries, which are therefore imported late.
"""

import random
import socket
import statistics
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from voxcpm2_talker.cli.bench.agent import CLAUSE
from voxcpm2_talker.cli.bench.jobs import make_job
from voxcpm2_talker.cli.bench.report.results import CallersLine
from voxcpm2_talker.cli.bench.targets.remote import Remote
from voxcpm2_talker.client.api import Client

NAME = "callers"
CALLERS = 1000
TURNS_PER_ROUND = 100  # it takes many to resolve a few percent
WARMING_AT_ONCE = 8
BODY = {"response_format": "pcm", "stream_format": "audio", "max_new_tokens": 2}


def measure(args: Namespace) -> CallersLine:
    """Returns the median times. Each text goes to both servers, in a random order."""
    rng = random.Random()
    count = args.rounds * TURNS_PER_ROUND
    with _servers(args) as (open_url, keyed_url, keys):
        with ThreadPoolExecutor(WARMING_AT_ONCE) as pool:  # so that every caller has its counts
            body = {"input": make_job(CLAUSE, rng).text, "max_new_tokens": 1}
            list(pool.map(lambda key: Client(keyed_url, key).speech(body), keys))
        plain, keyed = Remote(open_url, None), Remote(keyed_url, keys[0])
        waits: dict[Remote, list[float]] = {plain: [], keyed: []}
        for _ in range(count):
            keyed.client = Client(keyed_url, rng.choice(keys))
            asked = BODY | {"input": make_job(CLAUSE, rng).text}
            for server in rng.sample(list(waits), len(waits)):
                waits[server].append(server.first_audio(asked))
    medians = map(statistics.median, waits.values())
    return CallersLine(Path(args.model).resolve().name, len(keys), count, *medians)


@contextmanager
def _servers(args: Namespace) -> Iterator[tuple[str, str, list[str]]]:
    """Yields the URL of a server without keys, that of one with them, and the keys."""
    from anyio.from_thread import start_blocking_portal

    from voxcpm2_talker.backends.embedded.app import make_app
    from voxcpm2_talker.backends.embedded.flags import EmbeddedFlags
    from voxcpm2_talker.backends.embedded.launch import load_app
    from voxcpm2_talker.server.config import load_settings
    from voxcpm2_talker.server.service import Service

    flags = EmbeddedFlags(dtype=args.dtype or "auto", quantization=args.quantization)
    app, loop = load_app(args.model, flags, load_settings())
    with ExitStack() as stack:
        stack.callback(loop.stop, "the benchmark has ended")
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "keys.json"
        keys = _write_keys(path)
        portal = stack.enter_context(start_blocking_portal())  # one event loop, as in a server
        loaded = app.state.service
        urls = []
        for key_file in (None, path):
            settings = loaded.settings.model_copy(update={"api_keys": (), "key_file": key_file})
            service = Service(loaded.synthesizer, settings)
            urls.append(stack.enter_context(_serving(make_app(service, loop), portal)))
        yield urls[0], urls[1], keys


def _write_keys(path: Path) -> list[str]:
    """Writes callers whose limits are counted and never reached, and returns their keys."""
    from voxcpm2_talker.server.callers.key_file import StoredCaller, editing

    with editing(path, may_create=True) as content:
        content.callers = [
            StoredCaller(name=f"caller-{n}", max_streams=8, chars_per_minute=10**6, keys=[])
            for n in range(CALLERS)
        ]
        return [caller.add_key() for caller in content.callers]


@contextmanager
def _serving(app: Any, portal: Any) -> Iterator[str]:
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        running = portal.start_task_soon(server.serve, [listener])
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            running.result()
