"""`serve --engine embedded`: its flags, its key, its log and the routes that report."""

import gc
import logging
import os

import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from tests.oracle import LOW
from voxcpm2_talker.backends.embedded import launch
from voxcpm2_talker.backends.embedded.flags import check_flags
from voxcpm2_talker.backends.embedded.scheduler import Scheduler
from voxcpm2_talker.cli import main, serve
from voxcpm2_talker.cli.flags import parse_arguments
from voxcpm2_talker.version import version

ROUTE, SHORT = "/v1/audio/speech", {"input": "One.", "max_new_tokens": 2}
KEY = {"Authorization": "Bearer second"}
PAGE = "https://page.example"
FLAGS = ["--api-key", "first", "second", "--served_model_name", "mine", "--root-path=/tts"]
FLAGS += ["--max-model-len", "64", "--allowed-local-media-path", str(LOW.parent)]
FLAGS += ["--allowed-origins", f'["{PAGE}"]']


def load():
    args = parse_arguments(["serve", *FLAGS, f"--voice=porter={LOW}"])
    return launch.load_app("demo", check_flags(args), serve.settings_of(args))


@pytest.fixture(scope="module")
def http():
    with TestClient(load()[0], headers=KEY) as http:
        yield http


@pytest.mark.parametrize("flags", [["--block-size=8"], ["--replicas", "2"], ["--headless"]])
def test_a_flag_that_only_vllm_omni_has_is_refused_by_name(capsys, flags):
    assert main(["serve", "demo", "--engine", "embedded", *flags]) == 1
    assert f"does not take {flags[0].partition('=')[0]};" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flag",
    [
        "--max-num-seqs=0",
        "--dtype=int8",
        "--allowed-origins=*",
        '--allowed-origins="https://page.example"',
        "--allowed-local-media-path=/absent",
        "--ssl-certfile=/absent",
        "--max-model-len",
    ],
)
def test_a_bad_value_is_refused_in_one_line(capsys, flag):
    assert main(["serve", "demo", "--engine", "embedded", flag]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert flag.partition("=")[0] in line


def test_it_is_the_default_where_vllm_omni_is_not_installed(monkeypatch):
    calls = []
    monkeypatch.setattr(serve, "find_spec", lambda name: None)
    monkeypatch.setattr(launch, "serve", lambda args, _: calls.append(args))
    assert main(["serve", "demo", "--max-num-seqs", "4"]) == 0
    assert [(args.model, check_flags(args).max_num_seqs) for args in calls] == [("demo", 4)]


def test_without_the_key_a_route_can_only_report(http):
    stranger = {"Authorization": "Bearer wrong", "Origin": PAGE}
    paths = http.get("/openapi.json").json()["paths"]
    answers = {p: http.request(m, p, headers=stranger) for p in paths for m in paths[p]}
    reports = {"/health", "/ping", "/ready", "/metrics", "/version", "/load"}
    assert {path: answer.status_code for path, answer in answers.items()} == {
        path: 200 if path in reports else 401 for path in {*paths, ROUTE}
    }
    assert all(answer.headers["access-control-allow-origin"] == PAGE for answer in answers.values())
    assert http.get("/tts/", headers=stranger).headers["content-type"].startswith("text/html")
    with (
        pytest.raises(WebSocketDisconnect),
        http.websocket_connect(f"{ROUTE}/stream", headers=stranger),
    ):
        pass


def test_its_flags_take_effect(http, clip):
    def status(**fields):
        return http.post(f"/tts{ROUTE}", json=SHORT | fields).status_code

    assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["mine"]
    assert (status(model="mine", voice="porter"), status(model="demo")) == (200, 404)
    assert (status(ref_audio=LOW.as_uri()), status(ref_audio=clip.as_uri())) == (200, 400)
    assert status(input="one " * 99, extra_params={"segment_chars": 0}) == 400


def test_a_body_past_the_limit_and_an_unknown_route_get_errors_of_the_usual_shape(http):
    large = http.post("/v1/audio/voices", data={"name": "a" * (2 << 20)})
    assert [r.json()["error"]["code"] for r in (large, http.get("/v1/nothing"))] == [413, 404]


def test_the_version_and_the_metrics(http):
    http.post(ROUTE, json=SHORT).raise_for_status()
    assert http.get("/version").json()["voxcpm2_talker"] == version()
    text = http.get("/metrics").text
    for name in ("replicas 1", "local_replicas 1", "replicas_lost_total 0", "kv_blocks_in_use 0"):
        assert f"voxcpm2_{name}.0\n" in text
    assert 'voxcpm2_takes_total{finish_reason="length"} 0' not in text


def test_a_request_gets_one_line_with_its_id_which_can_forge_no_other(http, caplog):
    caplog.set_level(logging.INFO, "voxcpm2_talker.server")
    answer = http.post(ROUTE, json=SHORT, headers={"X-Request-Id": "mine, from %s"})
    http.get("/health"), http.get("/a%0AERROR")
    speech, other = [r.getMessage() for r in caplog.records if r.name.endswith("request_log")]
    assert answer.headers["x-request-id"] == "mine, from %s"
    assert speech.startswith(f"POST {ROUTE} 200 ") and "id mine%2C%20from%20%25s," in speech
    assert other.startswith("GET /a%0AERROR 404 ")


def test_a_lost_device_is_logged_and_unhealthy(caplog):
    def lose_device(plan):
        raise RuntimeError("illegal memory access")

    app, loop = load()
    loop.talker.step, http = lose_device, TestClient(app, headers=KEY)
    assert http.get("/health").status_code == 200
    assert "illegal memory access" in http.post(ROUTE, json=SHORT).json()["error"]["message"]
    assert http.get("/health").status_code == http.get("/ready").status_code == 503
    assert "voxcpm2_replicas 0.0" in http.get("/metrics").text
    assert "Traceback" in caplog.text and "in lose_device" in caplog.text


def test_a_request_that_cannot_be_scheduled_is_logged_and_fails_alone(http, caplog, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "add", lambda *_: 1 / 0)
        assert "division by zero" in http.post(ROUTE, json=SHORT).text
    assert "Traceback" in caplog.text and http.post(ROUTE, json=SHORT).is_success


def test_the_garbage_collector_never_walks_what_the_server_started_with(monkeypatch):
    def run(server):
        seen.append((gc.get_threshold(), any(each is server._engine for each in gc.get_objects())))

    seen = []
    monkeypatch.setattr(launch.Server, "run", run)
    monkeypatch.setattr(launch, "_start_logging", lambda: None)
    monkeypatch.setattr(launch.signal, "signal", lambda *_: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    usual = gc.get_threshold()
    assert main(["serve", "demo", "--engine", "embedded"]) == 0
    assert seen == [(usual, False)]
