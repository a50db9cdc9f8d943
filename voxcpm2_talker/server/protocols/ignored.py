"""Tells a client which of its fields had no effect. vllm-omni drops them without a word."""

from collections.abc import Container, Iterable, Iterator
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

HEADER = "X-Ignored-Fields"
MAX_NAMES = 32
MAX_NAME_CHARACTERS = 60
MAX_HEADER_BYTES = 1024  # a proxy may have 4 KiB for all headers


def among(fields: dict[str, Any], known: Container[str]) -> Iterator[str]:
    """Yields the names of unknown fields that are not null, and `speaker` beside `voice`."""
    for name, value in fields.items():
        if value is not None and (name not in known or (name == "speaker" and "voice" in fields)):
            yield name


def few_of(names: Iterable[str]) -> list[str]:
    """Shortens the names and their list, so that a client cannot make a reply large."""
    unique = list(dict.fromkeys(name[:MAX_NAME_CHARACTERS] for name in names))
    return unique if len(unique) <= MAX_NAMES else [*unique[:MAX_NAMES], "..."]


def naming(names: Iterable[str], send: Send) -> Send:
    """Returns a `send` that adds the header with these names."""
    value = _header(few_of(names))

    async def send_with_names(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers[HEADER] = value
            headers.append("Access-Control-Expose-Headers", HEADER)
        await send(message)

    return send_with_names if value else send


def headers(names: Iterable[str]) -> dict[str, str]:
    """Returns the headers with these names, for a response that is made in one piece."""
    value = _header(few_of(names))
    return {HEADER: value, "Access-Control-Expose-Headers": HEADER} if value else {}


def _header(names: list[str]) -> str:
    quoted = [quote(name, safe="", errors="replace") for name in names]
    fitting = sum(end <= MAX_HEADER_BYTES for end in accumulate(len(name) + 2 for name in quoted))
    return ", ".join(quoted if fitting == len(quoted) else [*quoted[:fitting], "..."])
