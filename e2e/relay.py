"""A reverse proxy with a root path, at which a test can hold up or spoil a stream of events."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from e2e.browser import EAR_WORKLET
from e2e.server import ROUTE

ROOT = "/tts"
PASSED_ON = ("content-type", "content-security-policy", "x-content-type-options")
PASSED_ON += ("x-ignored-fields",)


class Relay(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}{ROOT}/"
        self.key = None  # asked for under /v1, if it is set
        self.answers = {}  # path -> (status, JSON), in place of the server's
        # Gets each request's path and body. It may wait, or give a status, JSON and headers.
        self.intercept = lambda path, body: None
        self.parts = lambda events: events  # yields what is sent of a reply's events, and when
        self.seen = []  # every request's method and path
        self.requests, self.events = [], []  # of speech: every body, and the last reply's events


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        relay, path = self.server, self.path.removeprefix(ROOT)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        relay.seen.append((self.command, path))
        is_let_in = not relay.key or self.headers["authorization"] == f"Bearer {relay.key}"
        if self.path == "/ear.js":
            self.answer(200, {"content-type": "text/javascript"}, [EAR_WORKLET.encode()])
        elif path == self.path:
            self.answer(404, {}, [])
        elif path.startswith("/v1") and not is_let_in:
            self.answer(401, {}, [b'{"error": "Unauthorized"}'])
        elif answer := relay.intercept(path, body) or relay.answers.get(path):
            status, content, *headers = answer
            self.answer(status, dict(*headers), [json.dumps(content).encode()])
        else:
            self.forward(path, body)

    do_POST = do_DELETE = do_GET

    def forward(self, path, body):
        relay, kind = self.server, {"content-type": self.headers.get("content-type", "")}
        if path == ROUTE:  # the page sends no seed, and a test wants the same speech each time
            relay.requests.append(json.loads(body))
            body = json.dumps(relay.requests[-1] | {"seed": 0})
        response = relay.upstream.http.request(self.command, path, content=body, headers=kind)
        parts = [response.content]
        if path == ROUTE and response.status_code == 200:
            relay.events = [event + b"\n\n" for event in response.content.split(b"\n\n")[:-1]]
            parts = relay.parts(relay.events)
        headers = {name: value for name, value in response.headers.items() if name in PASSED_ON}
        self.answer(response.status_code, headers, parts)

    def answer(self, status, headers, parts):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for part in parts:
                self.wfile.write(part)

    def log_message(self, *_):
        pass


@contextmanager
def relaying(upstream):
    with Relay(upstream) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        yield relay
        relay.shutdown()
