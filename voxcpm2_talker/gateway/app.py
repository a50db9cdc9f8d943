"""Mounts our routes in vllm-omni's app, ahead of its own."""

from starlette.types import ASGIApp, Receive, Scope, Send

from voxcpm2_talker.backends.vllm_omni.frontend.service import service_of, watchdog_of
from voxcpm2_talker.server.middleware.guard import GuardMiddleware
from voxcpm2_talker.server.routes import router


class Gateway:
    """For `vllm serve --middleware`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._front: GuardMiddleware | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._front is None:  # the first call is the server's start-up
            server = scope["app"]
            server.router.routes[:0] = router.routes
            self._front = GuardMiddleware(self._app, service := service_of(server.state))
            watchdog_of(server.state.engine_client).drain_at_sigterm(service)
        await self._front(scope, receive, send)
