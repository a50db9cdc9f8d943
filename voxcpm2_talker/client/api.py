"""The server's routes as methods, blocking or from asyncio."""

import asyncio
import json
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote, urlencode

from voxcpm2_talker.client.errors import BadAnswerError, RejectedError
from voxcpm2_talker.client.transport import Transport
from voxcpm2_talker.solver import SolverSettings

T = TypeVar("T")

SPEECH = "/v1/audio/speech"
VOICES = "/v1/audio/voices"
BLOCK_BYTES = 1 << 18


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


class Client(Transport):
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
