"""Fetches the bytes behind `ref_audio`, from the places that the operator allows."""

import base64
import binascii
from pathlib import Path

from vllm.config import ModelConfig
from vllm.multimodal.media import MediaConnector, MediaIO

from voxcpm2_talker.errors import RequestError

MAX_DOWNLOAD_BYTES = 64 << 20


class RawBytes(MediaIO[bytes]):
    """Leaves decoding to `read_clip`, so that HTTP and Python hear the same clip."""

    def get_max_bytes(self) -> int:
        return MAX_DOWNLOAD_BYTES

    def load_bytes(self, data: bytes) -> bytes:
        return data

    def load_base64(self, media_type: str, data: str) -> bytes:
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except binascii.Error as error:
            raise ValueError(f"it is not base64: {error}") from error

    def load_file(self, filepath: Path) -> bytes:
        return filepath.read_bytes()


async def fetch_clip(url: str, config: ModelConfig) -> bytes:
    # To vLLM an empty list of domains means all of them, the server's own network included.
    if not url[:5].lower().startswith(("data:", "file:")) and not config.allowed_media_domains:
        raise RequestError(
            "ref_audio must be a base64 data URL, such as data:audio/wav;base64,...; "
            "an http(s) URL needs a server started with --allowed-media-domains"
        )
    connector = MediaConnector(
        allowed_local_media_path=config.allowed_local_media_path,
        allowed_media_domains=config.allowed_media_domains,
    )
    try:
        return await connector.load_from_url_async(url, RawBytes())
    except Exception as error:  # vLLM, its HTTP client and the disk share no base class
        raise RequestError(f"ref_audio cannot be fetched: {str(error)!r:.300}") from error
