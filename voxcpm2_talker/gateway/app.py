"""Decides what each connection passes through on its way to vllm-omni."""

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from voxcpm2_talker.gateway import bodies, store, voices
from voxcpm2_talker.gateway.backend import Backend
from voxcpm2_talker.gateway.batches import reply_to_batch
from voxcpm2_talker.gateway.page import PAGE_PATHS, page
from voxcpm2_talker.gateway.sessions import Session
from voxcpm2_talker.gateway.speech import reply_to_speech, route
from voxcpm2_talker.omni.keys import is_authorised, with_vllm_headers

REPLIERS = {"/v1/audio/speech": reply_to_speech, "/v1/audio/speech/batch": reply_to_batch}
VOICES, STREAM = "/v1/audio/voices", "/v1/audio/speech/stream"
# They only report. vLLM itself asks for the key under /v1 and little else.
KEYLESS = {"/health", "/ping", "/metrics", "/version", "/load", "/docs", "/redoc", "/openapi.json"}


class Gateway:
    _backend: Backend

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._store = app, store.Store(app)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not hasattr(self, "_backend"):  # the first call is the server's start-up
            self._backend = Backend(self._app, scope["app"].state.engine_client)
        scope, send = voices.for_open_webui(scope, send)
        path = scope.get("path", "").removeprefix(scope.get("root_path", "").rstrip("/"))
        if scope["type"] == "http":
            await self._http(path, scope, receive, send)
        elif scope["type"] != "websocket":
            await self._app(scope, receive, send)
        elif path == STREAM:
            session = Session(scope, receive, send, self._backend.rate)
            await self._app(scope, session.receive, session.send)
        else:
            await WebSocketClose()(scope, receive, send)

    async def _http(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Bodies are checked only as the route reads them, which is behind the key and CORS."""
        if own := self._own_answer(path, scope):
            await with_vllm_headers(own, scope)(scope, receive, send)
        elif (scope["method"], path) == ("POST", VOICES):
            await self._store.upload(scope, bodies.limited(scope, receive, bodies.UPLOAD), send)
        elif scope["method"] == "DELETE" and path.startswith(f"{VOICES}/"):
            await self._store.delete(scope, bodies.limited(scope, receive, bodies.OTHER), send)
        else:
            await self._app(scope, bodies.limited(scope, receive, bodies.OTHER), send)

    def _own_answer(self, path: str, scope: Scope) -> ASGIApp | None:
        method = scope["method"]
        if path in PAGE_PATHS and method in ("GET", "HEAD"):
            return page  # it holds no data, and a browser cannot send a key for it
        if path.rstrip("/") in KEYLESS or method == "OPTIONS":
            return None
        if not is_authorised(scope):
            return JSONResponse({"error": "Unauthorized"}, 401)
        if method == "POST" and path in REPLIERS:
            return route(REPLIERS[path], self._backend, scope["app"])
        return None
