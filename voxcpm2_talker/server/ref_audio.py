"""Finds the clip behind `ref_audio`, in the places that the operator allows."""

import asyncio
import base64
import io
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import aiohttp

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.server.config import MediaPolicy
from voxcpm2_talker.voices.saved import is_in_a_private_store, store_folder

MAX_DOWNLOAD_BYTES = 64 << 20
BLOCK = 1 << 20
SCHEME = re.compile(r"\s{0,9}([a-z]{1,20}):", re.IGNORECASE)  # base64 has no colon
# A browser's MIME type can hold a comma, so the first one need not end the header.
DATA_URL = re.compile(r"\s{0,9}data:.{0,200}?;base64,", re.IGNORECASE)
URL_SAFE_TO_PLAIN = bytes.maketrans(b"-_", b"+/")
FORMS = "ref_audio must be base64 or a data URL, such as data:audio/wav;base64,..."


class ClipFetcher:
    def __init__(self, policy: MediaPolicy) -> None:
        self._policy = policy
        self._store = store_folder()

    async def fetch(self, source: str) -> bytes | Path:
        """Returns the bytes or the file of a clip that is given as base64 or by URL."""
        scheme = SCHEME.match(source)
        if scheme is None:
            return await asyncio.to_thread(_from_base64, source, 0)
        if header := DATA_URL.match(source):
            return await asyncio.to_thread(_from_base64, source, header.end())
        kind = scheme[1].lower()
        if kind != "file" and not (kind in ("http", "https") and self._policy.domains):
            raise RequestError(
                f"{FORMS}; an http(s) URL needs a server started with --allowed-media-domains"
            )
        try:
            if kind == "file":
                return await asyncio.to_thread(self._allowed_file, source.strip())
            return await self._download(source.strip())
        except (aiohttp.ClientError, OSError, ValueError) as error:
            why = str(error) or type(error).__name__
            raise RequestError(f"ref_audio cannot be fetched: {why!r:.300}") from error

    def _allowed_file(self, url: str) -> Path:
        folder = self._policy.folder
        if folder is None:
            raise RequestError("a file URL needs a server started with --allowed-local-media-path")
        parts = urlsplit(url)
        path = Path(url2pathname(parts.netloc + parts.path)).resolve()
        if folder.resolve() not in path.parents:
            raise RequestError("the file must be a subpath of --allowed-local-media-path")
        # A pipe would hold its reader for ever. A private voice must look like a missing file.
        if is_in_a_private_store(path, self._store) or not path.is_file():
            raise RequestError(f"there is no file {path}")
        return path

    async def _download(self, url: str) -> bytes:
        timeout = aiohttp.ClientTimeout(total=self._policy.timeout)
        data = io.BytesIO()
        check = UrlPolicy(self._policy)
        async with (
            aiohttp.ClientSession(trust_env=True, timeout=timeout, middlewares=[check]) as client,
            client.get(url, allow_redirects=self._policy.follows_redirects) as response,
        ):
            if response.status >= 300:
                raise RequestError(f"its host answers {response.status} {response.reason}")
            async for block in response.content.iter_chunked(BLOCK):
                if data.write(block) and data.tell() > MAX_DOWNLOAD_BYTES:
                    raise RequestError(f"it is larger than {MAX_DOWNLOAD_BYTES >> 20} MiB")
        return data.getvalue()


class UrlPolicy:
    """Checks the host of one download, and of each redirect, as the client itself has parsed it."""

    def __init__(self, policy: MediaPolicy) -> None:
        self._domains = policy.domains
        self._is_first = True

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        host = request.url.raw_host
        if host not in self._domains and f"[{host}]" not in self._domains:
            how = "names" if self._is_first else "redirects to"
            raise RequestError(f"it {how} {host}, which is not among the allowed domains")
        self._is_first = False
        return await send(request)


def _from_base64(text: str, start: int) -> bytes:
    """Decodes either alphabet, with or without padding and line breaks.

    It works in blocks, since the text may have 128 MB.
    """
    decoded = io.BytesIO()
    held = b""
    try:
        for at in range(start, len(text), BLOCK):
            held += text[at : at + BLOCK].encode("ascii").translate(URL_SAFE_TO_PLAIN, b" \t\r\n")
            whole = len(held.rstrip(b"=")) // 4 * 4
            decoded.write(base64.b64decode(held[:whole], validate=True))
            held = held[whole:][:8]  # at most three letters, and their padding
        held = held.rstrip(b"=")
        decoded.write(base64.b64decode(held + b"=" * (-len(held) % 4), validate=True))
    except ValueError as error:
        raise RequestError(f"{FORMS}; this is not base64, and a path is never opened") from error
    return decoded.getvalue()
