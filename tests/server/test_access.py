"""Which origins and host names reach the server."""

import os
from types import SimpleNamespace as Bag

import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from tests.oracle import LOW
from tests.server.host import app_on
from voxcpm2_talker.backends.embedded.flags import EmbeddedFlags, server_settings
from voxcpm2_talker.cli import main
from voxcpm2_talker.server.config import Cors, load_settings
from voxcpm2_talker.server.routes import SOCKETS, VOICES

OWN = "http://127.0.0.1:8000"
OTHER = "https://other.example"


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"SPEAKER_SAMPLES_DIR": str(tmp_path)})


def client(address=OWN, **settings):
    return TestClient(app_on(**settings), base_url=address)


def opens(http, path, headers):
    url = str(http.base_url.join(path)).replace("http", "ws", 1)
    try:
        with http.websocket_connect(url, headers=dict(headers)):
            return True
    except WebSocketDisconnect:
        return False


def is_served(http, headers):
    """Asks over HTTP and on every socket, which must agree."""
    status = http.get(VOICES, headers=headers).status_code
    assert status in (200, 403)
    assert [opens(http, path, headers) for path in SOCKETS] == [status == 200] * len(SOCKETS)
    return status == 200


def upload(http, transcript, **headers):
    form = {"name": "anna", "consent": "yes", "ref_text": transcript}
    return http.post(VOICES, data=form, files={"audio_sample": LOW.read_bytes()}, headers=headers)


@pytest.mark.parametrize("listed", [(), ["https://listed.example"]])
@pytest.mark.parametrize("headers", [{"Origin": OTHER}, {"Host": "other.example"}])
def test_another_site_reaches_no_route_by_any_method(listed, headers):
    http = client(cors=Cors(listed))
    upload(http, "Mine.").raise_for_status()
    paths = [path.format(name="anna") for path in http.get("/openapi.json").json()["paths"]]
    for path in [*paths, "/", "/docs", f"/open-webui{VOICES}"]:
        for method in ("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"):
            answer = http.request(method, path, headers=headers)
            assert answer.status_code == 403, (method, path)
            assert "access-control-allow-origin" not in answer.headers
    assert upload(http, "Theirs.", **headers).status_code == 403
    assert not is_served(http, headers)
    assert [voice["ref_text"] for voice in http.get(VOICES).json()["uploaded_voices"]] == ["Mine."]


@pytest.mark.parametrize(
    "origin",
    [
        *("null", "", "file://", "chrome-extension://abc", "http://[", "http://127.0.0.1:x"),
        *("http://127.0.0.1:3000", "http://127.0.0.1", "http://localhost:8000"),
        *(f"{OWN}.other.example", f"{OWN}@other.example", "http://a@127.0.0.1:8000", f"{OWN}/a"),
    ],
)
def test_an_origin_that_only_resembles_ours_is_refused(origin):
    assert not is_served(client(), {"Origin": origin})


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": OWN},
        {"Origin": "http://localhost:9000", "Host": "LOCALHOST:9000"},
        {"Origin": "http://[::1]:8000", "Host": "[::1]:8000"},
        {"Origin": "https://tts.example", "Host": "tts.example"},
        {"Origin": "https://tts.example", "Host": "tts.example:443"},
        {"Origin": "https://tts.example:8443", "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
    ids=["none", "own", "tunnel", "ipv6", "tls proxy", "its port", "it rewrites Host", "a link"],
)
def test_our_own_origin_and_clients_without_one_are_served(headers):
    assert is_served(client(allowed_hosts=["tts.example"]), headers)


def test_a_plain_page_is_not_the_origin_of_a_tls_server():
    http = client("https://127.0.0.1")
    assert is_served(http, {"Origin": "https://127.0.0.1"})
    assert not is_served(http, {"Origin": "http://127.0.0.1"})
    assert not is_served(client(), {"Origin": OWN, "Sec-Fetch-Site": "cross-site"})


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
@pytest.mark.parametrize("element", ["audio", "iframe", "empty"])
def test_another_page_cannot_embed_an_answer(site, element):
    assert not is_served(client(), {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": element})


@pytest.mark.parametrize("listed", [OTHER, "*"])
def test_allowed_origins_opens_the_server(listed):
    http = client(cors=Cors([listed]))
    headers = {"Origin": OTHER, "Sec-Fetch-Site": "cross-site"}
    assert is_served(http, headers) and is_served(http, {"Origin": OWN})
    assert upload(http, "Theirs.", **headers).headers["access-control-allow-origin"] == listed
    preflight = headers | {"Access-Control-Request-Method": "DELETE"}
    assert http.options(f"{VOICES}/anna", headers=preflight).status_code == 200
    assert not is_served(http, {"Host": "other.example"})


@pytest.mark.parametrize(
    ("host", "is_allowed"),
    [
        *[(host, True) for host in ("localhost", "localhost.:1", "tts.localhost", "[::1]:8000")],
        *[(host, True) for host in ("10.0.0.7:8000", "host.docker.internal:8000")],
        *[(host, False) for host in ("some.site", "some.site:8000", "talkers", "notlocalhost")],
        *[(host, False) for host in ("localhost.some.site", "127.0.0.1.some.site", "[", ":")],
        *[(host, False) for host in ("some.site@localhost", "localhost/some.site")],
    ],
)
def test_a_loopback_server_answers_only_to_local_names(host, is_allowed):
    assert is_served(client(), {"Host": host}) == is_allowed


def test_a_rebound_name_is_refused_although_it_is_its_own_origin(caplog):
    headers = {"Host": "some.site", "Origin": "http://some.site", "Sec-Fetch-Site": "same-origin"}
    message = client().get(VOICES, headers=headers).json()["error"]["message"]
    assert "'some.site'" in message and "--allowed-hosts" in message and message in caplog.text


@pytest.mark.parametrize(
    ("address", "settings", "served"),
    [
        (OWN, {"allowed_hosts": ["TTS.example"]}, {"tts.example"}),
        (OWN, {"allowed_hosts": ["*.tts.example"]}, {"eu.tts.example"}),
        (OWN, {"allowed_hosts": ["*"]}, {"tts.example", "eu.tts.example", "mytts.example"}),
        (OWN, {"host": "tts.example"}, {"tts.example"}),
        (OWN, {"host": "0.0.0.0"}, {"tts.example", "eu.tts.example", "mytts.example"}),
        ("http://10.0.0.7", {"host": "::", "allowed_hosts": ["tts.example"]}, {"tts.example"}),
    ],
)
def test_names_are_checked_on_loopback_and_wherever_some_are_listed(address, settings, served):
    http = client(address, **settings)
    names = "tts.example", "eu.tts.example", "mytts.example"
    assert {name for name in names if is_served(http, {"Host": name})} == served
    assert http.get("/ready").status_code == 200, "a probe asks by address"


@pytest.mark.parametrize("names", ["https://tts.example", "tts.example:443", '["a"]', "a*"])
def test_allowed_hosts_takes_only_names(capsys, names):
    assert main(["serve", "demo", "--allowed-hosts", names]) == 1
    assert "names without a scheme or a port" in capsys.readouterr().err


def test_the_embedded_engine_allows_no_other_origin_by_default():
    assert not server_settings(load_settings(), EmbeddedFlags(), "demo").cors.allow_origins


@pytest.mark.parametrize(
    ("flags", "config", "origins"),
    [
        ([], "port: 8000", ()),
        (['--allowed_origins=["*"]'], "port: 8000", ("*",)),
        ([], f"allowed-origins: '[\"{OTHER}\"]'", (OTHER,)),
    ],
)
def test_vllms_own_default_opens_nothing(vllm_omni, tmp_path, flags, config, origins):
    from vllm_omni.entrypoints.cli.serve import OmniServeCommand
    from vllm_omni.utils.tracking_parser import TrackingArgumentParser

    from voxcpm2_talker.backends.vllm_omni.frontend import service

    parser = TrackingArgumentParser()
    OmniServeCommand().subparser_init(parser.add_subparsers())
    (path := tmp_path / "flags.yaml").write_text(config)
    args = parser.parse_args(["serve", "model", "--omni", "--config", str(path), *flags])
    engine = Bag(model_config=Bag(allowed_local_media_path="", allowed_media_domains=None))
    assert service.settings_of(args, engine).cors.allow_origins == origins
