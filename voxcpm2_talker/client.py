"""The client of our own server, which `bench`, `voices` and books use.

No redirect is followed and no proxy is used, so the API key goes only to the given URL. HTTP comes
from the standard library, because `bench --url` must run on a machine that has little but torch.
"""

import asyncio
import base64
import json
import math
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

from voxcpm2_talker.errors import GenerationError, RequestError, TalkerError
from voxcpm2_talker.solver import SolverSettings

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

T = TypeVar("T")

SPEECH = "/v1/audio/speech"
VOICES = "/v1/audio/voices"
CONNECT_TIMEOUT = 30
READ_TIMEOUT = 1800  # a long prompt on a slow machine gives no audio for minutes
RETRY_SECONDS = 1  # the shortest wait before a request is sent again
RESTART_STATUSES = 502, 503, 504
MAX_ERROR_BYTES = 1 << 16
BLOCK_BYTES = 1 << 18


class StatusError(TalkerError):
    """An answer other than 200."""

    def __init__(self, url: str, status: int, message: str) -> None:
        super().__init__(f"{url} answered {status}: {message!r:.300}")
        self.status = status


class RejectedError(StatusError, RequestError):
    """A status below 500, which includes a redirect."""


class BusyError(RejectedError):
    """A 429. `retry_after` is the number of seconds to wait before the next attempt."""

    def __init__(self, url: str, message: str, retry_after: float) -> None:
        super().__init__(url, 429, message)
        self.retry_after = retry_after


class ServerError(StatusError, GenerationError):
    """A status of 500 or above."""


class UnreachableError(GenerationError):
    """A connection that could not be made, timed out, or was lost before the answer's end."""


class BadAnswerError(TalkerError):
    """A 200 whose body is not what a speech server sends."""


@dataclass(frozen=True)
class Voices:
    names: list[str]  # of every voice, the built-in ones included
    uploaded: list[dict[str, Any]]  # what the server lists of each saved voice


@dataclass(frozen=True)
class FormFile:
    file: BinaryIO
    name: str
    media_type: str
    size: int


@dataclass(frozen=True)
class Fingerprint:
    value: str | None
    solver: SolverSettings  # the defaults of the server's preset


@dataclass(frozen=True)
class SpeechResponse:
    audio: bytes  # in the request's `response_format`
    finish_reason: str  # empty if the server gives none


class Client:
    """Makes blocking calls, each on a connection of its own. Threads may share one client.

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

    def models(self) -> list[dict[str, Any]]:
        """Returns the model cards, each with an `id`. The first is the base model's."""
        with self._json("/v1/models") as answer:
            base, *others = ({**card, "id": card["id"]} for card in answer["data"])
            return [base, *others]

    def version(self) -> dict[str, Any]:
        with self._json("/version") as answer:
            return {**answer}

    def voices(self) -> Voices:
        with self._json(VOICES) as answer:
            uploaded = [{**voice, "name": voice["name"]} for voice in answer["uploaded_voices"]]
            return Voices(list(answer["voices"]), uploaded)

    def add_voice(self, fields: Mapping[str, str], recording: FormFile | None) -> dict[str, Any]:
        """Uploads a recording with the form's `fields`, such as `name`, and returns the reply."""
        boundary = uuid.uuid4().hex
        size, form = _multipart(boundary, fields, recording)
        headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        with self.open("POST", VOICES, form, headers | {"Content-Length": str(size)}) as response:
            body = response.read()
        with self._parsed(VOICES, body) as answer:
            return {**answer, "voice": {**answer["voice"]}}

    def remove_voice(self, name: str) -> None:
        with self.open("DELETE", _voice_route(name)) as response:
            response.read()

    def voice_audio(self, name: str) -> bytes:
        """Returns a saved voice's clip as a wav file."""
        return self.get(f"{_voice_route(name)}/audio")

    def fingerprint(self, voice: str | None = None, lora: str | None = None) -> Fingerprint | None:
        """Returns what identifies the weights and the voice, or None if the route is missing."""
        names = {"voice": voice, "lora": lora}
        query = urlencode({key: name for key, name in names.items() if name is not None})
        try:
            with self._json(f"/v1/audio/fingerprint?{query}") as answer:
                solver = SolverSettings(**answer.get("solver_settings", {}))
                return Fingerprint(answer.get("fingerprint"), solver)
        except RejectedError as error:
            if error.status != 404:
                raise
            return None

    def speech(self, body: Mapping[str, Any], fingerprint: str | None = None) -> SpeechResponse:
        """Returns the whole speech. A server that has another `fingerprint` answers 412."""
        headers = {"X-Expected-Fingerprint": fingerprint} if fingerprint else {}
        with self.post(SPEECH, body, headers) as response:
            return SpeechResponse(response.read(), response.getheader("X-Finish-Reason", ""))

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

    def _json(self, route: str) -> AbstractContextManager[Any]:
        return self._parsed(route, self.get(route))

    @contextmanager
    def _parsed(self, route: str, body: bytes) -> Iterator[Any]:
        """Yields a route's JSON, and blames the server if the caller cannot take it apart."""
        try:
            yield json.loads(body)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"{self.url} does not answer as a speech server: {route} gave {body!r:.100}"
            raise BadAnswerError(message) from error


class AsyncClient:
    """Makes `Client`'s calls from asyncio, for long jobs that must outlast a busy server."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._new_client = partial(Client, url, api_key)
        self.url = self._new_client().url

    async def run(self, call: Callable[[Client], T], attempts: int = 1) -> T:
        """Returns the result of `call`, retried as in `Client.retry`. Cancelling aborts it.

        Each call gets a thread of its own, since it could hold one of asyncio's for minutes.
        """
        client = self._new_client()
        result = Future[T]()
        result.set_running_or_notify_cancel()

        def work() -> None:
            try:
                result.set_result(client.retry(lambda: call(client), attempts))
            except Exception as error:
                result.set_exception(error)

        with closing(client):
            threading.Thread(target=work, name="voxcpm2-client", daemon=True).start()
            return await asyncio.wrap_future(result)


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


def _multipart(
    boundary: str, fields: Mapping[str, str], recording: FormFile | None
) -> tuple[int, Iterable[bytes]]:
    """Returns a form's size and its bytes. The recording is read as it is sent."""
    opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = "".join(f'{opening}"{name}"\r\n\r\n{text}\r\n' for name, text in fields.items())
    tail = f"--{boundary}--\r\n"
    blocks: Iterable[bytes] = ()
    if recording:
        head += f'{opening}"audio_sample"; filename="{quote(recording.name)}"\r\n'
        head += f"Content-Type: {recording.media_type}\r\n\r\n"
        tail = f"\r\n{tail}"
        blocks = iter(partial(recording.file.read, BLOCK_BYTES), b"")
    first, last = (text.encode(errors="replace") for text in (head, tail))
    size = len(first) + (recording.size if recording else 0) + len(last)
    return size, chain([first], blocks, [last])


def _voice_route(name: str) -> str:
    return f"{VOICES}/{quote(name, safe='', errors='replace')}"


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
