"""The embedded server's app: our routes, and the status routes that vllm-omni would have added."""

import time
from typing import Any

import psutil
from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from voxcpm2_talker.backends.embedded.loop import Loop
from voxcpm2_talker.core.report import Report
from voxcpm2_talker.server import routes
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.metrics import ReplicaMetrics, register
from voxcpm2_talker.server.middleware.guard import GuardMiddleware
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.version import version


def make_app(service: Service, loop: Loop, root_path: str = "") -> FastAPI:
    app = FastAPI(title="voxcpm2-talker", version=version(), root_path=root_path)
    app.state.service = service
    app.include_router(routes.router)
    app.include_router(_status_routes(service, loop))
    app.add_exception_handler(HTTPException, _as_api_error)
    app.add_middleware(CORSMiddleware, **vars(service.settings.cors))
    app.add_middleware(GuardMiddleware, service=service)
    return app


def _status_routes(service: Service, loop: Loop) -> APIRouter:
    router = APIRouter()
    started = int(time.time())
    registry = CollectorRegistry()
    register(registry, lambda: [_report(loop)])
    replicas = ReplicaMetrics(registry)
    replicas.update({0})

    @router.get("/health")
    @router.get("/ping")
    @router.post("/ping")
    async def health() -> Response:
        return Response(status_code=200 if await service.synthesizer.client.is_healthy() else 503)

    @router.get("/metrics")
    async def metrics() -> Response:
        replicas.update(set() if loop.fault else {0})
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @router.get("/load")
    async def load() -> dict[str, int]:
        return {"server_load": loop.report["live_states"]}

    @router.get("/v1/models")
    async def models() -> dict[str, Any]:
        prompts = service.synthesizer.prompts
        card = {"object": "model", "created": started, "owned_by": "voxcpm2-talker"}
        card |= {"root": str(prompts.folder), "max_model_len": prompts.max_length}
        cards = [{"id": name} | card for name in service.settings.model_names]
        return {"object": "list", "data": cards + await service.adapter_cards(cards[0])}

    return router


def _report(loop: Loop) -> Report:
    resident = psutil.Process().memory_info().rss
    return loop.report | {"alive": not loop.fault, "engine_resident_bytes": resident}


def _as_api_error(request: Request, error: Any) -> Response:
    return ApiError(error.status_code, error.detail).response()
