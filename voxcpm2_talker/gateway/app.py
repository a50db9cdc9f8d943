"""Decides what each connection passes through on its way to vllm-omni."""

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from voxcpm2_talker.gateway import bodies, endings, uploads
from voxcpm2_talker.gateway.sessions import Session
from voxcpm2_talker.omni.keys import is_authorised

SPEECH, BATCH = "/v1/audio/speech", "/v1/audio/speech/batch"
VOICES, STREAM = "/v1/audio/voices", "/v1/audio/speech/stream"
# They only report. vLLM itself asks for the key under /v1 and little else.
KEYLESS = {"/health", "/ping", "/metrics", "/version", "/load", "/docs", "/redoc", "/openapi.json"}


class Gateway:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", "").rstrip("/"))
        if scope["type"] == "http":
            await self._http(path, scope, receive, send)
        elif scope["type"] != "websocket":
            await self._app(scope, receive, send)
        elif path == STREAM:
            session = Session(scope, receive, send)
            await self._app(scope, session.receive, session.send)
        else:
            await WebSocketClose()(scope, receive, send)

    async def _http(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Bodies are checked only as the route reads them, which is behind the key and CORS."""
        is_open = path.rstrip("/") in KEYLESS or scope["method"] == "OPTIONS"
        if not is_open and not is_authorised(scope):
            await JSONResponse({"error": "Unauthorized"}, 401)(scope, receive, send)
        elif path in (SPEECH, BATCH):
            reporter = endings.BatchReporter(send) if path == BATCH else endings.Reporter(send)
            await self._app(scope, bodies.limited(scope, receive, bodies.SPEECH), reporter.send)
        elif (scope["method"], path) == ("POST", VOICES):
            limited = bodies.limited(scope, receive, bodies.UPLOAD)
            await self._app(*uploads.checked(scope, limited), send)
        else:
            await self._app(scope, bodies.limited(scope, receive, bodies.OTHER), send)
