"""A running server as a book's narrator."""

import asyncio
import base64
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import aiohttp
import soundfile

from voxcpm2_talker.audio.clips import Clip, read_at_own_rate
from voxcpm2_talker.books.narrators import Speaker, Take
from voxcpm2_talker.errors import GenerationError, RequestError, TalkerError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings
from voxcpm2_talker.synthesis.fingerprint import digest
from voxcpm2_talker.synthesis.words import Aligner, estimate
from voxcpm2_talker.voices.catalogue import unknown_voice
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

AT_ONCE = 8
TRIES, RETRY_SECONDS = 5, 2  # for a server that is restarting. A 429 is waited out for ever
RESTARTING = 0, 502, 503, 504  # 0 is no answer at all
TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=1800)
FINGERPRINT_HEADER = "X-Expected-Fingerprint"


class _NoSuchRouteError(RequestError):
    """The server answered 404."""


class RemoteNarrator:
    """No redirect or proxy is followed, so the key goes only where it was meant to."""

    sample_rate, at_once = 48_000, AT_ONCE
    clip_files: Sequence[Path] = ()

    def __init__(self, url: str, api_key: str | None, aligner: Aligner = estimate) -> None:
        if not url.startswith(("http://", "https://")):
            raise TalkerError(f"the server's URL must look like http://127.0.0.1:8000, not {url!r}")
        self._url = url.rstrip("/").removesuffix("/audio/speech").removesuffix("/v1")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.aligner = aligner

    async def speaker(self, request: Request) -> Speaker:
        clip = None
        if request.ref_audio is not None:
            clip = await asyncio.to_thread(_url_of, request.ref_audio)
        with self._reading_answers():
            description = await self._description(request, clip)
            fingerprint, defaults = await self._fingerprint(request)
        solver = request.solver_settings(defaults)
        # The hash of a URL also tells these parts, which have 16 bits, from an engine's floats.
        return Speaker(request, solver, fingerprint, digest(clip), description, clip)

    @contextmanager
    def _reading_answers(self) -> Iterator[None]:
        try:
            yield
        except RequestError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise TalkerError(f"{self._url} does not answer as a speech server") from error

    async def _fingerprint(self, request: Request) -> tuple[str | None, SolverSettings]:
        """Returns the server's fingerprint and its preset's settings.

        One that runs without the gateway tells neither.
        """
        names = {
            "voice": request.voice if request.ref_audio is None else None,
            "lora": request.lora,
        }
        query = urlencode({key: name for key, name in names.items() if name is not None})
        try:
            _, answer = await self._ask(f"/v1/audio/fingerprint?{query}")
        except _NoSuchRouteError:
            return None, DEFAULT_SOLVER
        told = json.loads(answer)
        return told.get("fingerprint"), SolverSettings(**told.get("solver_settings", {}))

    async def _description(self, request: Request, clip: object) -> str:
        """Hashes the model's name and what the server lists of the voice."""
        model = json.loads((await self._ask("/v1/models"))[1])["data"][0]["id"]
        return digest(model, request.lora, await self._voice(request.voice), clip)

    async def _voice(self, name: str | None) -> object:
        """What the server says of it, which changes when it is saved again."""
        if (key := key_of(name)) == DEFAULT_VOICE:
            return None
        listed = json.loads((await self._ask("/v1/audio/voices"))[1])
        if key not in map(key_of, listed["voices"]):
            raise RequestError(unknown_voice(name, listed["voices"]))
        return [key, *(v for v in listed["uploaded_voices"] if key_of(v["name"]) == key)]

    async def speak(self, speaker: Speaker, text: str, seed: int) -> Take:
        request = replace(speaker.request, text=text)
        names = "mode", "cfg_value", "inference_timesteps", "solver", "cfg_interval", "lora"
        values = {name: getattr(request, name) for name in names}
        extra = {name: value for name, value in values.items() if value is not None}
        # Unless a size was asked for, the server may cut further, if its model needs that.
        extra["segment_chars"] = None if request.segment_chars is None else 0
        body = {name: getattr(request, name) for name in ("voice", "ref_text", "instructions")}
        body |= {"input": text, "seed": seed, "ref_audio": speaker.clip, "extra_params": extra}
        body |= {"response_format": "wav", "sample_rate": self.sample_rate}
        reason, wav = await self._ask("/v1/audio/speech", body, speaker.fingerprint)
        if speaker.fingerprint is None:
            with self._reading_answers():
                if await self._description(request, speaker.clip) != speaker.legacy_fingerprint:
                    raise self._changed()
        try:
            samples, _ = soundfile.read(io.BytesIO(wav), dtype="float32")
        except soundfile.SoundFileError as error:
            raise GenerationError(f"{self._url} answered with no wav") from error
        return Take(samples, reason == "length")

    async def _ask(
        self, route: str, body: dict[str, Any] | None = None, fingerprint: str | None = None
    ) -> tuple[str, bytes]:
        """Returns the finish reason and the answer. A server with another `fingerprint` refuses."""
        headers = self._headers | ({FINGERPRINT_HEADER: fingerprint} if fingerprint else {})
        failures = 0
        while True:
            try:
                status, reason, answer = await self._exchange(route, body, headers)
            except (aiohttp.ClientError, TimeoutError) as error:
                status, reason, answer = 0, "", str(error).encode()
            if status == 200:
                return reason, answer
            failures += status != 429
            may_pass = status == 429 or (body and status in RESTARTING and failures < TRIES)
            if not may_pass:
                raise self._failure(status, answer)
            await asyncio.sleep(RETRY_SECONDS * max(1, failures))

    async def _exchange(
        self, route: str, body: object, headers: dict[str, str]
    ) -> tuple[int, str, bytes]:
        async with aiohttp.request(
            "POST" if body else "GET",
            self._url + route,
            json=body,
            headers=headers,
            allow_redirects=False,
            timeout=TIMEOUT,
        ) as response:
            return (
                response.status,
                response.headers.get("X-Finish-Reason", ""),
                await response.read(),
            )

    def _failure(self, status: int, answer: bytes) -> TalkerError:
        cause = f"{answer.decode(errors='replace')!r:.300}"
        if not status:
            return GenerationError(f"cannot reach {self._url}: {cause}")
        if status == 412:
            return self._changed()
        message = f"{self._url} answered {status}: {cause}"
        if status == 404:
            return _NoSuchRouteError(message)
        return RequestError(message) if status < 500 else GenerationError(message)

    def _changed(self) -> TalkerError:
        return GenerationError(
            f"the voice or the model at {self._url} has changed during this run. Restore it and "
            "run again to go on, or run again as it is to make all of its segments anew"
        )


def _url_of(clip: Clip) -> str:
    samples, rate = read_at_own_rate(clip)
    soundfile.write(wav := io.BytesIO(), samples, rate, "PCM_24", format="flac")
    return f"data:audio/flac;base64,{base64.b64encode(wav.getvalue()).decode()}"
