"""The two places that hold saved voices. Both check an upload by the server's rules."""

import asyncio
import json
import mimetypes
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

import aiohttp
from starlette.datastructures import FormData, Headers, UploadFile

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.server.protocols.openai.uploads import read_upload
from voxcpm2_talker.voices.saved import saved_voices
from voxcpm2_talker.voices.store import VoiceStore
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

ROUTE = "/v1/audio/voices"


class Store(Protocol):
    def transcripts(self) -> dict[str, str]:
        """By name, as it was typed."""

    def add(self, fields: dict[str, str], clip: Path) -> None: ...
    def remove(self, name: str) -> None: ...
    def wav(self, name: str) -> bytes: ...


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self._folder, self._store = folder, VoiceStore(folder)

    def transcripts(self) -> dict[str, str]:
        saved = saved_voices(self._folder).items()
        return {v.header.get("name", key): v.header.get("ref_text", "") for key, v in saved}

    def add(self, fields: dict[str, str], clip: Path) -> None:
        with clip.open("rb") as file:
            kind = Headers({"content-type": _type_of(clip)})
            upload = UploadFile(file, filename=_name_of(clip), headers=kind)
            samples, header = read_upload(FormData([*fields.items(), ("audio_sample", upload)]))
        if key_of(header["name"]) == DEFAULT_VOICE:
            raise TalkerError(f"the name {header['name']!r} is reserved; choose another")
        self._store.save(samples, header)

    def remove(self, name: str) -> None:
        if not self._store.delete(name):
            raise self._not_found(name)

    def wav(self, name: str) -> bytes:
        if not (voice := saved_voices(self._folder).get(key_of(name))):
            raise self._not_found(name)
        return voice.as_wav()

    def _not_found(self, name: str) -> TalkerError:
        return TalkerError(f"Voice {name!r} not found in {self._folder}")


class ServerStore:
    """No redirect or proxy is followed, so the key goes only where it was meant to."""

    def __init__(self, url: str, api_key: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise TalkerError(f"--url must look like http://127.0.0.1:8000, not {url!r}")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}

    def transcripts(self) -> dict[str, str]:
        try:
            saved = json.loads(self._ask("GET"))["uploaded_voices"]
            return {voice["name"]: voice.get("ref_text", "") for voice in saved}
        except (ValueError, LookupError, TypeError) as error:
            raise TalkerError(f"{self._url} gave no list of voices") from error

    def add(self, fields: dict[str, str], clip: Path) -> None:
        form, kind = aiohttp.FormData(fields), _type_of(clip)
        form.add_field(
            "audio_sample", clip.read_bytes(), filename=_name_of(clip), content_type=kind
        )
        self._ask("POST", form=form)

    def remove(self, name: str) -> None:
        self._ask("DELETE", f"/{quote(name, safe='')}")

    def wav(self, name: str) -> bytes:
        return self._ask("GET", f"/{quote(name, safe='')}/audio")

    def _ask(self, method: str, path: str = "", form: aiohttp.FormData | None = None) -> bytes:
        try:
            status, body = asyncio.run(self._exchange(method, self._url + ROUTE + path, form))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TalkerError(f"cannot reach {self._url}: {error}") from error
        if status != 200:
            raise TalkerError(f"{self._url} answered {status}: {_cause(body)!r:.300}")
        return body

    async def _exchange(self, method: str, url: str, form: object) -> tuple[int, bytes]:
        async with aiohttp.request(
            method, url, data=form, headers=self._headers, allow_redirects=False
        ) as response:
            return response.status, await response.read()


def _cause(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):  # a proxy's page, or a wrong key
        return body.decode(errors="replace")


def _name_of(clip: Path) -> str:
    """A file's name need not be UTF-8."""
    return clip.name.encode(errors="replace").decode()


def _type_of(clip: Path) -> str:
    return mimetypes.guess_type(clip)[0] or "application/octet-stream"
