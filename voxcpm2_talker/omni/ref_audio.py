"""Finds the clip behind `ref_audio`, in the places that the operator allows."""

import asyncio
import base64
import re
from pathlib import Path

import aiohttp
from vllm.config import ModelConfig
from vllm.connections import HTTPConnection
from vllm.multimodal.media import MediaConnector, MediaIO

from voxcpm2_talker.errors import RequestError, TalkerError

MAX_DOWNLOAD_BYTES = 64 << 20
SCHEME = re.compile(r"\s{0,9}([a-z]{1,20}):", re.IGNORECASE)  # base64 has no colon
# vLLM would cut at the first comma, and a browser's MIME type can hold one.
DATA_URL = re.compile(r"\s{0,9}data:.{0,200}?;base64,", re.IGNORECASE)
URL_SAFE_TO_PLAIN = bytes.maketrans(b"-_", b"+/")
FORMS = "ref_audio must be base64 or a data URL, such as data:audio/wav;base64,..."


class ClipFetcher:
    def __init__(self, config: ModelConfig) -> None:
        self._domains = config.allowed_media_domains or []
        self._folder = config.allowed_local_media_path
        self._connection = FencedConnection(self._domains)

    async def fetch(self, source: str) -> bytes | Path:
        if (scheme := SCHEME.match(source)) is None:
            return await asyncio.to_thread(_from_base64, source)
        if header := DATA_URL.match(source):
            return await asyncio.to_thread(_from_base64, source[header.end() :])
        # To vLLM an empty list of domains means all of them, the server's own network included.
        if scheme[1].lower() not in ("data", "file") and not self._domains:
            raise RequestError(
                f"{FORMS}; an http(s) URL needs a server started with --allowed-media-domains"
            )
        connector = MediaConnector(
            connection=self._connection,
            allowed_local_media_path=self._folder,
            allowed_media_domains=self._domains,
        )
        try:
            return await connector.load_from_url_async(source, Undecoded())
        except Exception as error:  # vLLM, its HTTP client and the disk share no base class
            raise RequestError(f"ref_audio cannot be fetched: {str(error)!r:.300}") from error


class FencedConnection(HTTPConnection):
    """vLLM checks a URL's host, but not the hosts that it redirects to."""

    def __init__(self, domains: list[str]) -> None:
        super().__init__()
        self._domains = domains
        self._session: aiohttp.ClientSession | None = None

    async def get_async_client(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(trust_env=True, middlewares=[self._check_host])
        return self._session

    async def _check_host(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        host = request.url.raw_host
        if host not in self._domains and f"[{host}]" not in self._domains:
            # vLLM would reword a ValueError, such as RequestError.
            raise TalkerError(f"it redirects to {host}, outside --allowed-media-domains")
        return await send(request)


class Undecoded(MediaIO[bytes | Path]):
    """Leaves decoding to `read_clip`, so that HTTP and Python hear the same clip."""

    def get_max_bytes(self) -> int:
        return MAX_DOWNLOAD_BYTES

    def load_bytes(self, data: bytes) -> bytes:
        return data

    def load_base64(self, media_type: str, data: str) -> bytes:
        return _from_base64(data)

    def load_file(self, filepath: Path) -> Path:
        if not filepath.is_file():  # a pipe would hold its reader for ever
            raise FileNotFoundError(f"there is no file {filepath}")
        return filepath


def _from_base64(text: str) -> bytes:
    """Either alphabet, with or without padding and line breaks."""
    try:
        data = text.encode("ascii").translate(URL_SAFE_TO_PLAIN, b" \t\r\n").rstrip(b"=")
        return base64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
    except ValueError as error:
        raise RequestError(f"{FORMS}; this is not base64, and a path is never opened") from error
