"""Limits on a request's body, applied while it arrives."""

from dataclasses import dataclass
from typing import NoReturn

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from voxcpm2_talker.audio.limits import MAX_UPLOAD_MEBIBYTES
from voxcpm2_talker.server.metrics import REFUSALS

# JSON is parsed on the event loop. A long string is quick, but millions of values are not.
MAX_JSON_VALUES = 500_000


@dataclass(frozen=True)
class Limit:
    mebibytes: int
    is_json: bool = True


SPEECH = Limit(128)  # a minute of 32-bit stereo at 192 kHz, in base64
UPLOAD = Limit(MAX_UPLOAD_MEBIBYTES, is_json=False)
OTHER = Limit(1)


def limited(scope: Scope, receive: Receive, limit: Limit) -> Receive:
    """Returns a `receive` that raises a 413 as soon as the body is past the limit."""
    headers = Headers(scope=scope)
    if limit == UPLOAD and not headers.get("content-type", "").lower().startswith("multipart/"):
        limit = OTHER  # only a multipart form is written to the disk as it arrives
    declared = int(headers.get("content-length", 0))
    size = values = 0

    async def receive_within_limit() -> Message:
        nonlocal size, values
        _check_size(declared, limit)
        message = await receive()
        chunk = message.get("body", b"")
        size += len(chunk)
        _check_size(size, limit)
        values += sum(map(chunk.count, b",[{")) if limit.is_json else 0
        if values > MAX_JSON_VALUES:
            _refuse(f"the body has more than the limit of {MAX_JSON_VALUES:,} commas and brackets")
        return message

    return receive_within_limit


def _check_size(size: int, limit: Limit) -> None:
    if size > limit.mebibytes << 20:
        _refuse(f"the body is larger than this route's limit of {limit.mebibytes} MiB")


def _refuse(why: str) -> NoReturn:
    REFUSALS.labels("body_too_large").inc()
    raise HTTPException(413, why)
