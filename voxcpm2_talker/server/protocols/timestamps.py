"""Word times, as vllm-omni gives them."""

import json
from collections.abc import Iterable
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

from voxcpm2_talker.synthesis.words import Word

HEADER = "X-Word-Timestamps"
OMITTED = f"{HEADER}-Omitted"
MAX_HEAD_BYTES = 4096  # nginx's default buffer, which must hold all of a reply's headers
ADDED_BY_UVICORN = 96  # the status line, `date`, `server`, `connection` and the blank line


def as_json(words: Iterable[Word]) -> list[dict[str, Any]]:
    return [
        {"word": text, "start_ms": round(1000 * start), "end_ms": round(1000 * end)}
        for text, start, end in words
    ]


def as_header(words: Iterable[Word]) -> dict[str, str]:
    return {HEADER: json.dumps(as_json(words), separators=(",", ":"))}


def omitted_if_too_large(send: Send) -> Send:
    """Returns a `send` that replaces the header with a note, where a proxy would answer 502."""

    async def send_what_fits(message: Message) -> None:
        if message["type"] == "http.response.start":
            _omit_if_too_large(MutableHeaders(scope=message))
        await send(message)

    return send_what_fits


def _omit_if_too_large(headers: MutableHeaders) -> None:
    size = len(headers.get(HEADER, ""))
    head = ADDED_BY_UVICORN + sum(
        len(name + b": " + value + b"\r\n") for name, value in headers.raw
    )
    if size and head > MAX_HEAD_BYTES:
        del headers[HEADER]
        limit = max(0, MAX_HEAD_BYTES - (head - size))
        headers[OMITTED] = f"oversize; bytes={size}; limit={limit}"
        headers.append("Access-Control-Expose-Headers", OMITTED)
