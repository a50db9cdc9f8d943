"""Any server with OpenAI's speech route, as a target. No redirect or proxy is followed."""

import base64
import json
import math
import re
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from voxcpm2_talker.cli.bench.jobs import Job, as_wav
from voxcpm2_talker.cli.bench.workload import Workload
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import find_downloaded
from voxcpm2_talker.model.config import DTYPES, read_config
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.text.segment_size import DEFAULT_CHARACTERS

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

TIMEOUT = 1800  # a long prompt on a slow machine is silent for minutes
LOOPBACK = ("localhost", "127.0.0.1", "::1")
RESIDENT = re.compile(rb"^voxcpm2_engine_resident_bytes (\S+)", re.MULTILINE)
NO_ANSWER = (OSError, HTTPException)
MAX_HEADER_CHUNK = 1 << 20
SPEECH = "/v1/audio/speech"


class Refused(TalkerError):
    """A 429. `seconds` is how long the server asks to be left alone."""

    def __init__(self, response: HTTPResponse) -> None:
        super().__init__(f"it gave 429: {response.read(200)!r}")
        asked = response.getheader("Retry-After", "")
        self.seconds = int(asked) if asked.isdecimal() else 1


class Remote:
    batches = True

    def __init__(self, url: str, api_key: str | None) -> None:
        self._secure, self._host, self._port, self._prefix = _parse(url)
        self.name = urlsplit(url).netloc.rpartition("@")[2] + self._prefix
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._open: set[socket.socket] = set()
        card = self._model_card()
        self._model = {"model": card["id"]} if "id" in card else {}
        self.workload = self._local_workload(card.get("root")) if self._host in LOOPBACK else None
        self._reports_memory = True

    @contextmanager
    def _ask(self, route: str, body: object = None) -> Iterator[HTTPResponse]:
        kind = HTTPSConnection if self._secure else HTTPConnection
        with closing(kind(self._host, self._port, timeout=TIMEOUT if body else 30)) as connection:
            method, data = ("POST", json.dumps(body)) if body else ("GET", None)
            connection.request(method, self._prefix + route, data, self._headers)
            self._open.add(wire := connection.sock)
            try:
                yield _checked(route, connection.getresponse())
            finally:
                self._open.discard(wire)

    def hang_up(self) -> None:
        """On every request, of any thread."""
        for wire in list(self._open):
            with suppress(OSError):
                wire.shutdown(socket.SHUT_RDWR)

    def post(self, route: str, body: dict[str, Any]) -> float:
        """Reads the whole answer. Gives its seconds of audio, if the route is the speech's."""
        with self._ask(route, body | self._model) as response:
            bytes_per_second = _read_header(response) if route == SPEECH else math.inf
            return len(response.read()) / bytes_per_second

    def _model_card(self) -> dict[str, Any]:
        try:
            with self._ask("/v1/models") as response:
                return dict(json.load(response)["data"][0])
        except NO_ANSWER as error:
            raise TalkerError(f"cannot reach {self.name}: {error}") from error
        except (TalkerError, ValueError, LookupError, TypeError):
            return {}  # a peer need not have this route

    def _local_workload(self, root: object) -> Workload | None:
        """Returns a step's work, from the checkpoint that vLLM names and what `/version` tells."""
        try:
            config = read_config(find_downloaded(str(root)) or Path(str(root)))
            with self._ask("/version") as response:
                told = json.load(response)
            config = replace(config, dtype=DTYPES[told["dtype"]])
            quantization = None if told["quantization"] == "none" else told["quantization"]
            return Workload(config, quantization, find_preset(told["preset"]).solver)
        except (TalkerError, ValueError, LookupError, TypeError):
            return None  # a peer's precision is unknown, and so is its limit

    def stream(self, job: Job) -> Iterator[float]:
        """It tries again after a 429, and that wait counts towards its first audio."""
        gives_up_at = time.monotonic() + TIMEOUT
        while True:
            try:
                yield from self.stream_once(job)
                return
            except Refused as refusal:
                if time.monotonic() + refusal.seconds > gives_up_at:
                    raise
                time.sleep(refusal.seconds)

    def stream_once(self, job: Job) -> Iterator[float]:
        body = {"input": job.text, "seed": job.seed, "max_new_tokens": job.patches, **self._model}
        body |= {"response_format": "wav", "stream_format": "audio"}
        if job.segment_chars:
            body |= {"max_new_tokens": None, "extra_params": {"segment_chars": job.segment_chars}}
        elif len(job.text) > DEFAULT_CHARACTERS:  # or our server would speak only its first piece
            body["extra_params"] = {"segment_chars": 0}
        if job.clip is not None:
            encoded = base64.b64encode(as_wav(job.clip)).decode()
            body["ref_audio"] = f"data:audio/wav;base64,{encoded}"
        with self._ask(SPEECH, body) as response:
            bytes_per_second = _read_header(response)
            while data := response.read1(1 << 20):
                yield len(data) / bytes_per_second

    def first_audio(self, body: dict[str, Any]) -> float:
        """The seconds to a stream's first byte. It reads the rest too."""
        began = time.perf_counter()
        with self._ask(SPEECH, body | self._model) as response:
            response.read1(1)
            waited = time.perf_counter() - began
            response.read()
        return waited

    def socket(self, route: str) -> "ClientConnection":
        """Given a connection, `connect` looks for no proxy."""
        from websockets.sync.client import connect  # `make accept` runs without it

        url = f"{'wss' if self._secure else 'ws'}://{self.name}{route}"
        direct = socket.create_connection((self._host, self._port), 30)
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return connect(url, sock=direct, additional_headers=self._headers, compression=None)

    def memory(self) -> int | None:
        """Only our own server says."""
        if self._reports_memory:
            with suppress(TalkerError, ValueError, *NO_ANSWER), self._ask("/metrics") as response:
                if found := RESIDENT.search(response.read()):
                    return int(float(found[1]))
        self._reports_memory = False
        return None


def _checked(route: str, response: HTTPResponse) -> HTTPResponse:
    if response.status == 429:
        raise Refused(response)
    if response.status != 200:
        raise TalkerError(f"{route} gave {response.status}: {response.read(200)!r}")
    return response


def _parse(url: str) -> tuple[bool, str, int, str]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            secure = parts.scheme == "https"
            prefix = parts.path.rstrip("/").removesuffix("/audio/speech").removesuffix("/v1")
            return secure, parts.hostname, parts.port or (443 if secure else 80), prefix
    raise TalkerError(f"--url must look like http://127.0.0.1:8000, not {url!r}")


def _read_header(response: HTTPResponse) -> int:
    """Bytes a second, from the wav's rate and frame size. In a stream its lengths mean nothing."""
    start, bytes_per_second = response.read(12), 0
    while start[:4] + start[8:] == b"RIFFWAVE" and len(head := response.read(8)) == 8:
        name, size = struct.unpack("<4sI", head)
        if name == b"data" and bytes_per_second:
            return bytes_per_second
        chunk = response.read(min(size + size % 2, MAX_HEADER_CHUNK))
        if name == b"fmt " and len(chunk) >= 14:
            rate, frame_bytes = struct.unpack_from("<4xI4xH", chunk)
            bytes_per_second = rate * frame_bytes
    raise TalkerError(f"the answer is not a wav: it begins {start!r}")
