"""Sends requests to one server, retries them and aborts them.

No redirect is followed and no proxy is used, so the API key goes only to the given URL. HTTP comes
from the standard library, because `bench --url` must run on a machine that has little but torch.
"""

import base64
import json
import math
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import SplitResult, quote, unquote, urlsplit

from voxcpm2_talker.client.errors import (
    BusyError,
    RejectedError,
    ServerError,
    StatusError,
    UnreachableError,
)
from voxcpm2_talker.errors import TalkerError

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

T = TypeVar("T")

CONNECT_TIMEOUT = 30
READ_TIMEOUT = 1800  # a long prompt on a slow machine gives no audio for minutes
RETRY_SECONDS = 1  # the shortest wait before a request is sent again
RESTART_STATUSES = 502, 503, 504
MAX_ERROR_BYTES = 1 << 16


class Transport:
    """Makes blocking calls, each on a connection of its own. Threads may share one.

    `url` may have a root path, and may end in `/v1` or `/v1/audio/speech`. Each call is one
    attempt, unless it is wrapped in `retry`.
    """

    def __init__(self, url: str, api_key: str | None = None) -> None:
        parts = _parse_url(url)
        self._is_secure = parts.scheme == "https"
        self.host = str(parts.hostname)
        self._port = parts.port or (443 if self._is_secure else 80)
        root = parts.path.rstrip("/").removesuffix("/audio/speech").removesuffix("/v1")
        self._root = quote(root, safe="/%:@", errors="surrogateescape")
        self.name = parts.netloc.rpartition("@")[2] + self._root  # without a user or a password
        self.url = f"{parts.scheme}://{self.name}"
        self._headers = _authorization(parts, api_key)
        self._sockets: set[socket.socket] = set()
        self._closed = threading.Event()

    def get(self, route: str) -> bytes:
        with self.open("GET", route) as response:
            return response.read()

    @contextmanager
    def post(
        self, route: str, body: Mapping[str, Any], headers: Mapping[str, str] | None = None
    ) -> Iterator[HTTPResponse]:
        """Posts JSON and yields the unread answer, whose `read1` returns bytes as they arrive."""
        headers = {"Content-Type": "application/json", **(headers or {})}
        with self.open("POST", route, json.dumps(body).encode(), headers) as response:
            yield response

    @contextmanager
    def open(
        self,
        method: str,
        route: str,
        data: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[HTTPResponse]:
        """Sends a request and yields the unread answer if its status is 200.

        A connection that is lost while the caller reads raises `UnreachableError` too.
        """
        fields = {
            name: text.encode() for name, text in {**self._headers, **(headers or {})}.items()
        }
        with self._connect(CONNECT_TIMEOUT if method == "GET" else READ_TIMEOUT) as connection:
            # A server may refuse a large body before it is all sent, and its answer says why.
            with suppress(ConnectionError):
                connection.request(method, self._root + route, data, fields)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise _status_error(self.url, response)
                yield response

    @contextmanager
    def websocket(self, route: str) -> Iterator["ClientConnection"]:
        """Yields an open WebSocket. One that fails or is lost raises `UnreachableError`."""
        from websockets.exceptions import WebSocketException  # a bare machine lacks the package
        from websockets.sync.client import connect

        url = f"{'wss' if self._is_secure else 'ws'}://{self.name}{route}"
        try:
            # `connect` looks for no proxy when it is given a socket.
            with socket.create_connection((self.host, self._port), CONNECT_TIMEOUT) as sock:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                headers = self._headers
                with connect(url, sock=sock, additional_headers=headers, compression=None) as ws:
                    yield ws
        except (OSError, ValueError, WebSocketException) as error:
            raise UnreachableError(f"the WebSocket {url} failed: {error}") from error

    def retry(self, call: Callable[[], T], attempts: int = 1, timeout: float = math.inf) -> T:
        """Returns the result of `call`, which is repeated after each 429 for `timeout` seconds.

        A lost connection, a 502, a 503 or a 504 uses up one of the `attempts`.
        """
        deadline = time.monotonic() + timeout
        failures = 0
        while True:
            try:
                return call()
            except BusyError as error:
                if time.monotonic() + error.retry_after > deadline:
                    raise
                wait = error.retry_after
            except (ServerError, UnreachableError) as error:
                failures += 1
                is_final = isinstance(error, ServerError) and error.status not in RESTART_STATUSES
                if is_final or failures >= attempts:
                    raise
                wait = 2 * RETRY_SECONDS * failures
            self._closed.wait(wait)
            self._check_open()

    def disconnect(self) -> None:
        """Aborts the HTTP requests that any thread has in flight. The client stays usable."""
        for sock in list(self._sockets):
            with suppress(OSError):  # it has just closed by itself
                sock.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Aborts the HTTP requests in flight and the waits of `retry`, and refuses new ones."""
        self._closed.set()
        self.disconnect()

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise TalkerError(f"the client of {self.url} is closed")

    @contextmanager
    def _connect(self, read_timeout: float) -> Iterator[HTTPConnection]:
        kind = HTTPSConnection if self._is_secure else HTTPConnection
        try:
            with closing(kind(self.host, self._port, timeout=CONNECT_TIMEOUT)) as connection:
                connection.connect()
                sock = connection.sock
                sock.settimeout(read_timeout)
                self._sockets.add(sock)
                try:
                    self._check_open()  # only now, so that `close` cannot miss the socket
                    yield connection
                finally:
                    self._sockets.discard(sock)
        except (OSError, HTTPException) as error:
            raise UnreachableError(f"cannot reach {self.url}: {str(error)!r:.300}") from error


def _parse_url(url: str) -> SplitResult:
    with suppress(ValueError):  # raised for a bad port, address or host name
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        if parts.scheme in ("http", "https") and host and parts.port != 0:
            return parts
    raise TalkerError(f"the server's URL must look like http://127.0.0.1:8000, not {url!r}")


def _authorization(url: SplitResult, api_key: str | None) -> dict[str, str]:
    """Returns the header for the key or, without one, for a user and password in the URL."""
    if api_key:
        if not api_key.isprintable():
            raise TalkerError("the API key holds a line break or another control character")
        return {"Authorization": f"Bearer {api_key}"}
    if url.username:
        login = unquote(f"{url.username}:{url.password or ''}")
        return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    return {}


def _status_error(url: str, response: HTTPResponse) -> StatusError:
    body = response.read(MAX_ERROR_BYTES)
    try:
        message = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):  # a proxy's page, or vLLM's answer to a wrong key
        message = body.decode(errors="replace")
    if response.status == 429:
        header = response.getheader("Retry-After", "")
        seconds = float(header) if header.isdecimal() else 0
        return BusyError(url, message, min(max(seconds, RETRY_SECONDS), READ_TIMEOUT))
    kind = RejectedError if response.status < 500 else ServerError
    return kind(url, response.status, message)
