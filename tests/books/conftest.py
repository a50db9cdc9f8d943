import socket
import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn

from tests.server.echo import until
from tests.server.host import app_on


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts our server on loopback around a stand-in engine, and returns its URL."""
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path / "store"))
    with ExitStack() as servers:
        yield lambda client=None: servers.enter_context(running(app_on(client)))


@contextmanager
def running(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
