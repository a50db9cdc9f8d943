"""The API key, wherever a client puts it."""

import hashlib
import secrets
from collections.abc import Sequence
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import Headers
from starlette.types import Scope

IN_THE_QUERY = ("api_key", "access_token")  # a browser can give a WebSocket no header


class Keys:
    def __init__(self, keys: Sequence[str]) -> None:
        self._digests = [_digest(key) for key in keys]

    def admit(self, offered: Sequence[str]) -> bool:
        matches = [secrets.compare_digest(_digest(a), b) for a in offered for b in self._digests]
        return not self._digests or any(matches)


def take_keys(scope: Scope, is_cartesia: bool) -> list[str]:
    """Those that the client offers. The query loses its own, since uvicorn logs from this scope."""
    headers = Headers(scope=scope)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    query = parse_qsl(scope.get("query_string", b"").decode("latin-1"), keep_blank_values=True)
    if in_query := [value for name, value in query if name in IN_THE_QUERY]:
        scope["query_string"] = urlencode([p for p in query if p[0] not in IN_THE_QUERY]).encode()
    others = [*headers.getlist("x-api-key")[:1], *in_query[:1]] if is_cartesia else []
    return [token, *others] if scheme.lower() == "bearer" else others


def _digest(key: str) -> bytes:
    """Digests have one length, so comparing them tells nothing of a key's."""
    return hashlib.sha256(key.encode()).digest()
