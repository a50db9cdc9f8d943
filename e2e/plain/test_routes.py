"""Without the gateway, too, only the routes that we serve are open."""

from contextlib import suppress
from urllib.parse import urlsplit

from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from e2e.routes import ANY_BODY, assert_no_route_reaches_the_engine, routes_of, sockets_of

OPEN = {"/health", "/ping", "/load", "/metrics", "/version", "/docs", "/redoc", "/openapi.json"}
OPEN |= {"/v1/audio/speech", "/v1/audio/speech/batch", "/v1/audio/voices", "/v1/audio/voices/x"}
OPEN |= {"/v1/models", "/tokenize", "/detokenize"}


def test_no_http_route_stops_the_engine(server):
    assert_no_route_reaches_the_engine(server)


def test_every_other_http_route_points_to_the_speech_route(server):
    answers = [
        (path, server.http.request(method, path, json=ANY_BODY))
        for method, path in routes_of(server)
        if method != "HEAD"
    ]
    closed = [answer for _, answer in answers if "use /v1/audio/speech" in answer.text]
    assert {answer.status_code for answer in closed} == {400}
    assert {path for path, answer in answers if answer not in closed} == OPEN


def test_the_documentation_lists_only_open_routes(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    assert "/v1/audio/speech" in paths
    assert {path.replace("{name}", "x") for path in paths} <= OPEN


def test_only_the_speech_socket_opens(server):
    opened = []
    for url in sockets_of(server):
        with suppress(InvalidStatus), connect(url, proxy=None):
            opened.append(urlsplit(url).path)
    assert opened == ["/v1/audio/speech/stream"]
