"""Checks the `Host` and `Origin` headers, which keep other sites' pages away from the server.

A browser lets any page send requests to any address, 127.0.0.1 included. CORS only hides the
answers, and does not apply to WebSockets, so the server must refuse such requests itself.
"""

from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from voxcpm2_talker.server.config import WILDCARDS, Settings

# Public DNS cannot answer for these. The last two are how a container reaches its host.
LOCAL_NAMES = ("localhost", "*.localhost", "host.docker.internal", "host.containers.internal")
DEFAULT_PORTS = {"http": 80, "https": 443}


def refusal_reason(scope: Scope, settings: Settings) -> str | None:
    """Returns why a request or a WebSocket handshake is refused, or None if it may go on."""
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    origin = headers.get("origin")
    if host and _checks_host(scope, settings) and not _is_allowed_host(host, settings):
        return f"the host {host!r:.200} is not allowed; add its name to --allowed-hosts"
    if "*" in settings.cors.allow_origins:
        return None
    if origin is None:
        if _is_embedded_by_another_origin(headers):
            return "a page of another origin must use CORS, and be listed in --allowed-origins"
        return None
    if origin in settings.cors.allow_origins or _is_own_origin(origin, headers, scope):
        return None
    return f"the origin {origin!r:.200} is not allowed; add it to --allowed-origins"


def _checks_host(scope: Scope, settings: Settings) -> bool:
    """Whether to check `Host`. A server on a network knows its names only if they are listed."""
    if settings.allowed_hosts:
        return True
    local_address = _as_address(scope["server"][0]) if scope.get("server") else None
    is_loopback = local_address is not None and local_address.is_loopback
    return is_loopback and settings.host not in WILDCARDS


def _is_allowed_host(host: str, settings: Settings) -> bool:
    """Stops DNS rebinding, in which a site points its own name at us to become our origin.

    That takes a name, so any IP address is allowed.
    """
    name, _ = _name_and_port(host)
    patterns = (*LOCAL_NAMES, settings.host, *settings.allowed_hosts)
    return _as_address(name) is not None or any(_matches(name, pattern) for pattern in patterns)


def _matches(name: str, pattern: str) -> bool:
    name = name.removesuffix(".")
    pattern = pattern.lower().removesuffix(".")
    if pattern.startswith("*"):
        return name.endswith(pattern[1:])
    return bool(name) and name == pattern


def _is_own_origin(origin: str, headers: Headers, scope: Scope) -> bool:
    """Trusts `Sec-Fetch-Site`, which no page can set and which survives a proxy.

    Browsers leave it out over plain HTTP, except to loopback, and some do for WebSockets. The
    origin must then match `Host`. It may be https on a plain connection, as behind a TLS proxy.
    """
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    scheme, _, authority = origin.partition("://")
    is_tls = scope.get("scheme") in ("https", "wss")
    if scheme not in DEFAULT_PORTS or (is_tls and scheme != "https"):
        return False
    ours = _name_and_port(headers.get("host", ""), DEFAULT_PORTS[scheme])
    return bool(ours[0]) and _name_and_port(authority, DEFAULT_PORTS[scheme]) == ours


def _is_embedded_by_another_origin(headers: Headers) -> bool:
    """Recognises an `<audio>`, a frame and their like, which send no `Origin`. Links are fine."""
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return is_foreign and headers.get("sec-fetch-dest") != "document"


def _name_and_port(authority: str, default_port: int = 0) -> tuple[str, int]:
    """Splits `name:port`, in lower case. The name is empty if the text has another form."""
    try:
        parts = urlsplit(f"//{authority}")
        port = parts.port or default_port
    except ValueError:
        return "", 0
    is_plain = parts.netloc == authority and parts.username is None
    return (parts.hostname or "", port) if is_plain else ("", 0)


def _as_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None
