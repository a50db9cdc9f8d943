"""Every route that a server has."""

import re

ANY_BODY = {"model": None, "prompt": "Hi", "tokens": [5], "level": 1, "stage_ids": [0]}


def routes_of(server):
    """Lists the routes that the server reports, so that one which a new vLLM adds is tried too."""
    found = re.findall(r"Route: (\S+), Methods: (.*)", server.log)
    assert len(found) > 30
    return [(m, re.sub("{.*?}", "x", path)) for path, ms in found for m in ms.split(", ")]


def sockets_of(server):
    paths = re.findall(r"Route: (\S+), Endpoint:", server.log)
    assert len(paths) > 1
    return [f"ws://127.0.0.1:{server.port}{path}" for path in paths]


def assert_no_route_reaches_the_engine(server):
    start = len(server.log)
    for method, path in routes_of(server):
        server.http.request(method, path, json=ANY_BODY)
    assert "step prefill=1" not in server.log[start:]
    assert len(server.speak("Hi", max_new_tokens=1)) == 7680
