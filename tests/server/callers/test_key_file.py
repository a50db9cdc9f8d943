"""`serve --keys`: roles, and changes of the file while the server runs."""

import logging
from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient
from websockets.exceptions import ConnectionClosed

from tests.server.drivers import DRIVERS, RefusedError, WebSocketDriver, Wyoming, serving
from tests.server.echo import EchoClient, until
from tests.server.host import app_on
from voxcpm2_talker.errors import TalkerError

SHORT = "Hello."
STALLS = "Please wait here."


def status(app, key, route="/v1/models", method="GET"):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return TestClient(app).request(method, route, headers=headers).status_code


def test_a_rotation_needs_no_restart(keys):
    old = keys.add("ann")
    app = app_on(key_file=keys.path)
    new = keys.add("ann")
    until(lambda: status(app, new) == 200)
    assert status(app, old) == 200
    keys.run("remove", "ann", "--id", keys.run("list").splitlines()[1].split()[1])
    until(lambda: status(app, old) == 401)
    assert status(app, new) == 200


def test_a_file_without_keys_admits_nobody(keys):
    key = keys.add("ann")
    app = app_on(key_file=keys.path)
    keys.run("remove", "ann")
    until(lambda: status(app, key) == 401)
    for server in (app, app_on(key_file=keys.path)):
        assert {status(server, each) for each in (key, None, "any")} == {401}
        assert status(server, None, "/access-token", "POST") == 401


def test_a_swapped_link_is_followed(keys, tmp_path):
    """Kubernetes mounts a secret as links through `..data`, and replaces that link."""
    made = []
    for version in ("first", "second"):
        made.append(keys.add("ann"))
        (tmp_path / version).mkdir()
        keys.path.rename(tmp_path / version / "keys")
    (tmp_path / "..data").symlink_to("first")
    keys.path.symlink_to("..data/keys")
    app = app_on(key_file=keys.path)
    assert [status(app, key) for key in made] == [200, 401]
    (tmp_path / "..new").symlink_to("second")
    (tmp_path / "..new").replace(tmp_path / "..data")
    until(lambda: [status(app, key) for key in made] == [401, 200])


@pytest.mark.parametrize("content", [None, b"", b'{"version": 1, "callers": [{"na', b"\xff"])
def test_a_broken_file_changes_nothing_and_is_logged_once(keys, caplog, content):
    def errors():
        ours = (each for each in caplog.records if str(keys.path) in each.getMessage())
        return [each for each in ours if each.levelno == logging.ERROR]

    key = keys.add("ann")
    good = keys.path.read_bytes()
    app = app_on(key_file=keys.path)
    if content is None:
        keys.path.unlink()
    else:
        keys.replace(content)
    until(errors)
    for _ in range(3):
        app.state.service.keys.reload(keys.path)
    assert len(errors()) == 1
    assert (status(app, key), status(app, None)) == (200, 401)
    with pytest.raises(TalkerError, match="the key file"):
        app_on(key_file=keys.path)
    keys.replace(good)
    later = keys.add("ben")
    until(lambda: status(app, later) == 200)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text, key: text.replace("ann", key).encode(), "is not a caller's name"),
        (lambda text, key: text.replace("created", key).encode(), "callers.0.keys.0.vx_..."),
        (lambda text, key: text.encode("utf-16"), "save it as UTF-8"),
        (lambda text, key: b"", "is empty"),
    ],
)
def test_a_fault_of_editing_is_named_and_shows_no_key(keys, edit, cause):
    key = keys.add("ann")
    keys.replace(edit(keys.path.read_text(), key))
    with pytest.raises(TalkerError) as caught:
        app_on(key_file=keys.path)
    assert cause in str(caught.value) and key[:12] not in str(caught.value)


def test_only_administrators_reach_the_operators_routes(keys):
    offered = None, keys.add("ann"), keys.add("root", "--admin"), "of the flag"
    app = app_on(key_file=keys.path, api_keys=offered[-1:])
    for route in ("/v1/models", "/v1/audio/voices", "/voices", "/open-webui/v1/models"):
        assert [status(app, key, route) for key in offered] == [401, 200, 200, 200]
    for route in ("/start_profile", "/v1/load_lora_adapter"):
        assert [status(app, key, route, "POST") for key in offered[:2]] == [401, 403]
        assert not {status(app, key, route, "POST") for key in offered[2:]} & {401, 403}
    for route in ("/metrics", "/metrics/", "/metrics.txt"):  # vLLM answers all of these
        for method in ("GET", "OPTIONS"):
            assert [status(app, key, route, method) for key in offered[:2]] == [401, 403]
    assert [status(app, key, "/metrics", "OPTIONS") for key in offered[2:]] == [405, 405]
    assert status(app, None, "/health") == 200
    assert status(app_on(api_keys=["k"]), None, "/metrics", "OPTIONS") == 405


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_removed_key_ends_its_calls_and_no_other(keys, driver):
    ann, ben = keys.add("ann"), keys.add("ben")
    engine = EchoClient()
    others = [each for each in DRIVERS if each.has_headers]
    with serving(engine, key_file=keys.path, wyoming_caller="ann") as host, ExitStack() as stack:
        speaking, idle = (stack.enter_context(driver(host, ann)) for _ in range(2))
        bystanders = [stack.enter_context(other(host, ben)) for other in others]
        for client in (speaking, *bystanders):
            client.begin(STALLS)
        keys.run("remove", "ann")
        until(lambda: not host.service.keys.named("ann"))
        if driver.is_a_socket:
            until(lambda: engine.running == len(bystanders))
        else:  # a request ends at its next audio
            engine.released = True
        with pytest.raises(RefusedError, match="key has been removed"):
            speaking.finish()
        if issubclass(driver, WebSocketDriver):
            for client in (speaking, idle):
                with pytest.raises(ConnectionClosed, match=r"1008.*key has been removed"):
                    while True:
                        client.receive()
        elif driver is Wyoming:
            with pytest.raises(RefusedError, match="key has been removed"):
                idle.receive()
        with pytest.raises(RefusedError) as caught, driver(host, ann) as late:
            late.say(SHORT)
        assert caught.value.status in (401, 403)
        engine.released = True
        for client in bystanders:
            assert client.finish() == pytest.approx(0.48)
            assert client.say(SHORT) == pytest.approx(0.16)
    assert engine.texts.count(SHORT) == len(bystanders)
