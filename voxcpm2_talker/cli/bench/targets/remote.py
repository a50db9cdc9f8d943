"""Measures any server that has OpenAI's speech route."""

import base64
import math
import re
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

from voxcpm2_talker.cli.bench.jobs import Job, as_wav
from voxcpm2_talker.cli.bench.workload import Workload
from voxcpm2_talker.client.api import SPEECH, Client
from voxcpm2_talker.client.errors import BadAnswerError, StatusError
from voxcpm2_talker.client.transport import READ_TIMEOUT
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import find_downloaded
from voxcpm2_talker.model.config import DTYPES, read_config
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.text.segment_size import DEFAULT_CHARACTERS

LOOPBACK = ("localhost", "127.0.0.1", "::1")
RESIDENT = re.compile(rb"^voxcpm2_engine_resident_bytes (\S+)", re.MULTILINE)
MAX_READ_BYTES = 1 << 20


class Remote:
    batches = True

    def __init__(self, url: str, api_key: str | None) -> None:
        self.client = Client(url, api_key)
        self.name = self.client.name
        try:
            card = self.client.models()[0]
        except (StatusError, BadAnswerError):  # another project's server need not have this route
            card = {}
        self._model = {"model": card["id"]} if card else {}
        is_local = self.client.host in LOOPBACK
        self.workload = self._local_workload(card.get("root")) if is_local else None
        self._reports_memory = True

    def _local_workload(self, root: object) -> Workload | None:
        """Returns a step's work, from the checkpoint that vLLM names and what `/version` tells."""
        try:
            config = read_config(find_downloaded(str(root)) or Path(str(root)))
            version = self.client.version()
            config = replace(config, dtype=DTYPES[version["dtype"]])
            quantization = None if version["quantization"] == "none" else version["quantization"]
            return Workload(config, quantization, find_preset(version["preset"]).solver)
        except (TalkerError, ValueError, LookupError, TypeError):
            return None  # another server's precision is unknown, and so is its limit

    def post(self, route: str, body: dict[str, Any]) -> float:
        """Reads a whole answer. Returns its seconds of audio, or 0 for any route but speech."""
        with self.client.post(route, body | self._model) as response:
            bytes_per_second = _read_wav_header(response) if route == SPEECH else math.inf
            return len(response.read()) / bytes_per_second

    def stream(self, job: Job, retry_seconds: float = READ_TIMEOUT) -> Iterator[float]:
        """Yields each chunk's seconds of audio as it arrives.

        429s are waited out for up to `retry_seconds`, and the wait counts towards first audio.
        """
        body = self._body(job)
        with ExitStack() as stack:
            response = self.client.retry(
                lambda: stack.enter_context(self.client.post(SPEECH, body)), timeout=retry_seconds
            )
            bytes_per_second = _read_wav_header(response)
            while data := response.read1(MAX_READ_BYTES):
                yield len(data) / bytes_per_second

    def _body(self, job: Job) -> dict[str, Any]:
        body = {"input": job.text, "seed": job.seed, "max_new_tokens": job.patches, **self._model}
        body |= {"response_format": "wav", "stream_format": "audio"}
        if job.segment_chars:
            body |= {"max_new_tokens": None, "extra_params": {"segment_chars": job.segment_chars}}
        elif len(job.text) > DEFAULT_CHARACTERS:  # our server would speak only its first segment
            body["extra_params"] = {"segment_chars": 0}
        if job.clip is not None:
            encoded = base64.b64encode(as_wav(job.clip)).decode()
            body["ref_audio"] = f"data:audio/wav;base64,{encoded}"
        return body

    def first_audio(self, body: dict[str, Any]) -> float:
        """Reads a whole stream, and returns the seconds that its first byte took."""
        began = time.perf_counter()
        with self.client.post(SPEECH, body | self._model) as response:
            response.read1(1)
            waited = time.perf_counter() - began
            response.read()
        return waited

    def memory(self) -> int | None:
        """Returns the engine's resident bytes, which only our own server reports."""
        if self._reports_memory:
            with suppress(TalkerError, ValueError):
                if found := RESIDENT.search(self.client.get("/metrics")):
                    return int(float(found[1]))
        self._reports_memory = False
        return None


def _read_wav_header(response: HTTPResponse) -> int:
    """Reads up to the samples, and returns their bytes a second.

    That comes from the rate and the frame size, since a streamed wav's lengths mean nothing.
    """
    start = response.read(12)
    bytes_per_second = 0
    while start[:4] + start[8:] == b"RIFFWAVE" and len(head := response.read(8)) == 8:
        name, size = struct.unpack("<4sI", head)
        if name == b"data" and bytes_per_second:
            return bytes_per_second
        chunk = response.read(min(size + size % 2, MAX_READ_BYTES))
        if name == b"fmt " and len(chunk) >= 14:
            rate, frame_bytes = struct.unpack_from("<4xI4xH", chunk)
            bytes_per_second = rate * frame_bytes
    raise BadAnswerError(f"the answer is not a wav: it begins {start!r}")
