"""Closes every route of vLLM and vllm-omni that VoxCPM2 does not serve.

Such a route would reach the worker without a speech prompt, or call a method that it lacks. Only
the open ones are listed, so a route that a new version adds is closed too.
"""

from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.routing import BaseRoute, Route
from vllm import envs

from voxcpm2_talker.backends.vllm_omni.names import GATEWAY
from voxcpm2_talker.server.errors import ApiError

# Each path's methods. A WebSocket or a mounted app has none.
SERVED: dict[str, set[str]] = {
    "/v1/audio/speech": {"POST"},
    "/v1/audio/speech/batch": {"POST"},
    "/v1/audio/speech/stream": set(),
    "/v1/audio/voices": {"GET", "POST"},
    "/v1/audio/voices/{name}": {"DELETE"},
    "/v1/models": {"GET"},
    "/health": {"GET"},
    "/ping": {"GET", "POST"},
    "/load": {"GET"},
    "/metrics": {"GET"},
    "/version": {"GET"},
    "/openapi.json": {"GET", "HEAD"},
    "/docs": {"GET", "HEAD"},
    "/redoc": {"GET", "HEAD"},
    "/static": set(),  # the files of --enable-offline-docs
}
# vLLM asks for no API key here. The gateway does, and without it a server with a key closes them.
KEYLESS = {"/tokenize": {"POST"}, "/detokenize": {"POST"}}
NOT_SERVED = "VoxCPM2 does not serve this route; use /v1/audio/speech"


@cache
def close_routes_at_start_up() -> None:
    """Arranges for the app that this process builds next to close its routes as it starts.

    vLLM shows a plugin no app, but an app runs the lifespan of each router that it includes.
    """
    from vllm.entrypoints.serve.instrumentator.basic import router

    router.include_router(APIRouter(lifespan=_lifespan))


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    close_routes(app)
    yield


def close_routes(app: FastAPI) -> None:
    """Makes the HTTP routes that we do not serve answer 400, and removes any other kind."""
    from voxcpm2_talker.server.routes import router as gateway

    served = _served(app.state.args)
    routes = []
    for route in app.router.routes:
        if route in gateway.routes or _is_among(route, served):
            routes.append(route)
        elif isinstance(route, Route):
            routes.append(Route(route.path, _refuse, methods=route.methods))
    app.router.routes[:] = routes


def _served(args: Namespace) -> dict[str, set[str]]:
    has_key = args.api_key or envs.VLLM_API_KEY
    return SERVED if has_key and GATEWAY not in args.middleware else SERVED | KEYLESS


def _is_among(route: BaseRoute, served: dict[str, set[str]]) -> bool:
    path = getattr(route, "path", None)
    return path in served and set(getattr(route, "methods", None) or ()) <= served[path]


async def _refuse(_: Request) -> Response:
    return ApiError(400, NOT_SERVED).response()
