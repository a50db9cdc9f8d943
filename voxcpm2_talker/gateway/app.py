"""Mounts our routes in vllm-omni's app, ahead of its own."""

import asyncio

from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from voxcpm2_talker.backends.connections import IdleConnections
from voxcpm2_talker.backends.vllm_omni.frontend.service import list_models, service_of, watchdog_of
from voxcpm2_talker.server.middleware.guard import GuardMiddleware
from voxcpm2_talker.server.routes import router


class Gateway:
    """The ASGI middleware for `vllm serve --middleware`, which adds our routes and checks."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._guard: GuardMiddleware | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._guard is None:  # the first call is the server's start-up
            app = scope["app"]
            app.router.routes[:0] = [*router.routes, APIRoute("/v1/models", list_models)]
            service = service_of(app.state)
            self._guard = GuardMiddleware(self._app, service)
            watchdog_of(app.state.engine_client).drain_at_sigterm(service)
            self._watch = asyncio.create_task(IdleConnections(app.state.server).watch())
        await self._guard(scope, receive, send)
