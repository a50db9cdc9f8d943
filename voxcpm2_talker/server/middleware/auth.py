"""Finds a request's API key, wherever its client puts it."""

from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import Headers
from starlette.types import Scope

IN_THE_QUERY = ("api_key", "access_token")  # a browser can give a WebSocket no header
IN_A_SUBPROTOCOL = "openai-insecure-api-key."  # how OpenAI's clients then send it


def take_keys(scope: Scope, is_cartesia: bool) -> list[str]:
    """Returns the keys that the client offers, and removes any from the query that uvicorn logs."""
    _add_bearer_from_subprotocol(scope)
    headers = Headers(scope=scope)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    query = parse_qsl(scope.get("query_string", b"").decode("latin-1"), keep_blank_values=True)
    in_query = [value for name, value in query if name in IN_THE_QUERY]
    if in_query:
        scope["query_string"] = urlencode([p for p in query if p[0] not in IN_THE_QUERY]).encode()
    others = [*headers.getlist("x-api-key")[:1], *in_query[:1]] if is_cartesia else []
    return [token, *others] if scheme.lower() == "bearer" else others


def _add_bearer_from_subprotocol(scope: Scope) -> None:
    """Makes a browser's key a bearer token, which is all that vLLM's own check reads."""
    for name in scope.get("subprotocols", ()):
        if name.startswith(IN_A_SUBPROTOCOL):
            bearer = f"Bearer {name.removeprefix(IN_A_SUBPROTOCOL)}".encode(errors="replace")
            scope["headers"] = [*scope["headers"], (b"authorization", bearer)]
            return
