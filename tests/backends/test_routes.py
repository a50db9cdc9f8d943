"""Which of vLLM's routes stay open. e2e/plain/test_routes.py tries a real server's."""

from argparse import Namespace

import pytest
from fastapi import FastAPI, WebSocket
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from voxcpm2_talker.backends.vllm_omni.names import GATEWAY
from voxcpm2_talker.server.routes import router

pytestmark = pytest.mark.usefixtures("vllm_omni")


def client_of(app, api_key=None, middleware=()):
    from voxcpm2_talker.backends.vllm_omni.config.routes import close_routes

    app.state.args = Namespace(api_key=api_key, middleware=middleware)
    close_routes(app)
    return TestClient(app)


async def accept(socket: WebSocket):
    await socket.accept()


def test_whatever_a_new_version_adds_is_closed():
    app = FastAPI()
    for method, path in [("GET", "/health"), ("PUT", "/health"), ("POST", "/new/{name}")]:
        app.add_api_route(path, lambda: "open", methods=[method])
    app.add_api_websocket_route("/new", accept)
    app.mount("/mounted", FastAPI())
    client = client_of(app)
    assert client.get("/health").json() == "open"
    assert client.put("/health").status_code == client.post("/new/x").status_code == 400
    assert client.get("/mounted/docs").status_code == 404
    with pytest.raises(WebSocketDisconnect), client.websocket_connect("/new"):
        pass


def test_the_gateways_routes_stay_and_vllm_omnis_realtime_socket_goes():
    from vllm_omni.entrypoints.openai.api_server import router as stock

    app = FastAPI()
    app.include_router(stock)
    app.router.routes[:0] = router.routes
    assert "/v1/realtime" in {route.path for route in stock.routes}
    client_of(app)
    assert app.routes[: len(router.routes)] == router.routes
    assert "/v1/realtime" not in {route.path for route in app.routes[len(router.routes) :]}


@pytest.mark.parametrize(
    ("flags", "variable", "status"),
    [
        ({}, "", 200),
        ({}, "k", 400),
        ({"api_key": ["k"]}, "", 400),
        ({"api_key": ["k"], "middleware": [GATEWAY]}, "", 200),
    ],
)
def test_a_route_that_asks_for_no_key_is_closed_where_nothing_else_asks(
    monkeypatch, flags, variable, status
):
    monkeypatch.setenv("VLLM_API_KEY", variable)
    app = FastAPI()
    app.add_api_route("/tokenize", lambda: "open", methods=["POST"])
    assert client_of(app, **flags).post("/tokenize").status_code == status
