"""Logs each connection, checks its host, origin and key, and applies the drain and the limits."""

import logging

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.middleware import bodies
from voxcpm2_talker.server.middleware.access import refusal_reason
from voxcpm2_talker.server.middleware.auth import take_keys
from voxcpm2_talker.server.middleware.request_log import logged
from voxcpm2_talker.server.page import PAGE_PATHS, page
from voxcpm2_talker.server.protocols import timestamps
from voxcpm2_talker.server.routes import BATCH, BYTES, CARTESIA, SOCKETS, SPEECH, SSE, VOICES
from voxcpm2_talker.server.service import Service

logger = logging.getLogger(__name__)

# These routes only report. vLLM itself asks for the key under /v1 and little else.
KEYLESS = {"/health", "/ping", "/ready", "/metrics", "/version", "/load"}
KEYLESS |= {"/docs", "/redoc", "/openapi.json"}
METRICS = "/metrics"
# What the routes begin with that any key opens. All others, unknown ones too, are an operator's.
FOR_EVERY_CALLER = "/v1/audio/", "/v1/models", "/v1/usage", "/tokenize", "/detokenize", *CARTESIA
METERED = {("POST", path) for path in (SPEECH, BATCH, BYTES, SSE)}
METERED |= {("GET", path) for path in SOCKETS}
BODY_LIMITS = dict.fromkeys((SPEECH, BATCH, BYTES, SSE), bodies.SPEECH) | {VOICES: bodies.UPLOAD}
# Open WebUI wants `voices` as objects where vllm-omni's clients want strings, and nothing in its
# request tells it from them. So it has a base URL of its own, which differs from /v1 in that alone.
OPEN_WEBUI = "/open-webui"


class GuardMiddleware:
    """ASGI middleware, around an app that has our routes."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        is_cartesia = _below_root(scope).startswith(CARTESIA)
        offered = take_keys(scope, is_cartesia)
        scope, path = _without_prefix(scope)
        scope["state"]["service"] = self._service
        if scope["type"] == "http":
            receive = bodies.limited(scope, receive, BODY_LIMITS.get(path, bodies.OTHER))
        is_routine = path in KEYLESS or path in PAGE_PATHS
        send = timestamps.omitted_if_too_large(send)  # here, where a reply has all its headers
        with logged(scope, send, is_routine) as send:
            has_key = self._service.keys.authenticate(scope["state"]["call"], offered)
            app = self._app_for(path, scope, has_key)
            is_call = app is self._app and path not in KEYLESS
            method = scope.get("method", "GET")  # a WebSocket opens with one
            if is_call and (method, path) in METERED:
                self._service.begin(scope["state"]["call"], path, method, Headers(scope=scope))
            await (self._serve_call if is_call else app)(scope, receive, send)

    async def _serve_call(self, scope: Scope, receive: Receive, send: Send) -> None:
        drain = self._service.drain
        if drain.cause is None:
            with drain.call():
                await self._app(scope, receive, send)
        else:
            refusal = ApiError(503, f"{drain.cause}; try another server, or later").response()
            await self._with_cors(refusal)(scope, receive, send)

    def _app_for(self, path: str, scope: Scope, has_key: bool) -> ASGIApp:
        if reason := refusal_reason(scope, self._service.settings):
            logger.warning("Refused a request: %s", reason)  # a browser hides the answer's body
            is_socket = scope["type"] == "websocket"
            return WebSocketClose() if is_socket else ApiError(403, reason).response()
        method = scope.get("method")
        if scope["type"] == "websocket":
            return self._app if path in SOCKETS and has_key else WebSocketClose()
        if path in PAGE_PATHS and method in ("GET", "HEAD"):
            return self._with_cors(page)  # it holds no data, and a browser sends no key for it
        if self._needs_no_key(path, method):
            return self._app
        if not has_key:
            return self._with_cors(JSONResponse({"error": "Unauthorized"}, 401))
        if path.startswith(FOR_EVERY_CALLER) or scope["state"]["call"].caller.is_admin:
            return self._app
        return self._with_cors(ApiError(403, "this route needs an administrator's key").response())

    def _needs_no_key(self, path: str, method: str | None) -> bool:
        if self._service.settings.key_file and path.startswith(METRICS):  # they name the callers
            return False
        return path.rstrip("/") in KEYLESS or method == "OPTIONS"

    def _with_cors(self, app: ASGIApp) -> ASGIApp:
        return CORSMiddleware(app, **vars(self._service.settings.cors))


def _below_root(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", "").rstrip("/"))


def _without_prefix(scope: Scope) -> tuple[Scope, str]:
    """Takes Open WebUI's prefix off, so that the key and every limit apply as they do without it.

    Returns a copy of the scope, and its path below the root.
    """
    path = _below_root(scope)
    root = scope.get("root_path", "").rstrip("/")
    has_prefix = scope["type"] == "http" and path.startswith(f"{OPEN_WEBUI}/v1/")
    scope = {**scope, "state": {**scope.get("state", {}), "is_open_webui": has_prefix}}
    if has_prefix:
        path = path.removeprefix(OPEN_WEBUI)
        scope["path"] = root + path
        scope["raw_path"] = scope.get("raw_path", b"").replace(OPEN_WEBUI.encode(), b"", 1)
    return scope, path
