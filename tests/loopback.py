"""A throwaway HTTP server on loopback, to stand in for a hub or a host of clips."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

POLL_SECONDS = 0.05  # how long a shutdown may take


@contextmanager
def serving(handler):
    """Serves with `handler` on a free port, and yields the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(POLL_SECONDS,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
