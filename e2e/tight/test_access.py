"""What a caller can reach: routes, with and without the key, and the places behind `ref_audio`."""

from http.server import BaseHTTPRequestHandler

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from e2e.routes import ANY_BODY, assert_no_route_reaches_the_engine, routes_of, sockets_of
from e2e.server import KEY, ROUTE, wait_for
from e2e.tight.conftest import PAGE
from tests.loopback import serving
from tests.oracle import LOW, assert_same_audio

ONLY_REPORT = {"/health", "/ping", "/version", "/load"}
DOCUMENTATION = {"/docs", "/redoc", "/openapi.json"}
SHORT = {"input": "Hi", "max_new_tokens": 1}


def test_without_the_key_a_route_can_only_report(tight):
    with httpx.Client(base_url=tight.url, trust_env=False) as stranger:
        routes = routes_of(tight)
        answers = {(m, p): stranger.request(m, p, json=ANY_BODY).status_code for m, p in routes}
    assert {p for (_, p), status in answers.items() if status != 401} == ONLY_REPORT | DOCUMENTATION
    for url in sockets_of(tight):
        with pytest.raises(InvalidStatus):
            connect(url, proxy=None)


def test_a_caller_of_the_key_file_comes_and_goes_and_is_no_operator(tight):
    key = tight.keys.add("ann", "--chars-per-minute=1")
    headers = {"Authorization": f"Bearer {key}"}
    with httpx.Client(base_url=tight.url, headers=headers, trust_env=False, timeout=120) as ann:
        wait_for(lambda: ann.get("/v1/models").status_code == 200, "the new key")
        assert [ann.post(ROUTE, json=SHORT).status_code for _ in range(2)] == [200, 429]
        for route in ("/metrics", "/metrics/any", "/v1/chat/completions"):
            assert ann.get(route).status_code == 403
        tight.keys.run("remove", "ann")
        wait_for(lambda: ann.get("/v1/models").status_code == 401, "its removal")
    assert key not in tight.log


def test_with_the_key_no_route_stops_the_engine(tight):
    assert_no_route_reaches_the_engine(tight)


def test_only_the_speech_sockets_open(tight):
    ours = "/v1/audio/speech/stream", "/tts/websocket", "/v1/realtime"
    for url in sockets_of(tight):
        try:
            connect(url, proxy=None, additional_headers={"Authorization": f"Bearer {KEY}"}).close()
            assert url.endswith(ours)
        except InvalidStatus:
            assert not url.endswith(ours)


def test_a_key_in_the_query_opens_cartesias_socket_and_stays_out_of_the_log(tight):
    start, url = len(tight.log), f"ws://127.0.0.1:{tight.port}/tts/websocket?api_key={KEY}"
    connect(url, proxy=None).close()
    with pytest.raises(InvalidStatus):
        connect(f"{url}-mistyped", proxy=None)
    wait_for(lambda: "WebSocket /tts/websocket 101" in tight.log[start:], "its line in the log")
    assert KEY not in tight.log[start:]


def test_the_key_is_in_no_command_line_and_no_log_line(tight):
    assert not [process for process in tight.family() if KEY in " ".join(process.cmdline())]
    assert KEY not in tight.log


@pytest.mark.parametrize("headers", [{"Origin": "https://other.example"}, {"Host": "some.site"}])
def test_another_site_reaches_none_of_vllm_omnis_routes(tight, headers):
    answers = [tight.http.request(*route, headers=headers) for route in routes_of(tight)]
    assert {answer.status_code for answer in answers} == {403}
    assert tight.http.get("/health", headers={"Host": "tts.example"}).status_code == 200


def test_only_an_allowed_origin_opens_a_socket(tight):
    url = f"ws://127.0.0.1:{tight.port}/tts/websocket?api_key={KEY}"
    connect(url, proxy=None, origin=PAGE).close()
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, proxy=None, origin="https://other.example")


def test_with_the_key_a_text_can_be_tokenised(tight):
    assert tight.http.post("/tokenize", json={"prompt": "Hi"}).json()["count"] >= 2


def test_a_file_is_read_only_from_the_allowed_folder(tight, solo, clip):
    generation = tight.speak("Hi", seed=0, ref_audio=LOW.as_uri())
    assert_same_audio(generation, solo({"text": "Hi", "seed": 0, "ref_audio": LOW}))
    climbing = LOW.parent.as_uri() + "/%2e%2e" * len(LOW.parents) + str(clip)
    for url in (clip.as_uri(), climbing):
        assert "must be a subpath" in tight.post("Hi", ref_audio=url).text


def test_a_url_is_fetched_only_from_an_allowed_domain(tight, solo):
    class ClipHost(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.add(self.headers["Host"].partition(":")[0])
            self.send_response(200 if self.path == "/clip" else 302)
            self.send_header("Location", f"{other if self.path == '/away' else url}/clip")
            self.end_headers()
            self.wfile.write(LOW.read_bytes() if self.path == "/clip" else b"")

    asked = set()
    with serving(ClipHost) as url:
        other = url.replace("127.0.0.1", "localhost")
        generations = [
            tight.speak("Hi", seed=0, ref_audio=f"{url}/{path}") for path in ("clip", "moved")
        ]
        direct, led_away = (tight.post("Hi", ref_audio=u) for u in (f"{other}/clip", f"{url}/away"))
    for generation in generations:
        assert_same_audio(generation, solo({"text": "Hi", "seed": 0, "ref_audio": LOW}))
    assert direct.status_code == 400 and "allowed domains" in direct.text
    assert led_away.status_code == 400 and "redirects to localhost" in led_away.text
    assert asked == {"127.0.0.1"}


def test_a_clip_is_fetched_once_for_all_segments(tight):
    class ClipHost(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(LOW.read_bytes())

    asked, options = [], {"text": "Yes. No. Yes.", "seed": 0, "segment_chars": 5}
    with serving(ClipHost) as url, tight.counting() as gained:
        generation = tight.speak(ref_audio=f"{url}/clip", **options)
    assert gained["takes_total.stop"] + gained["takes_total.length"] > 1 and asked == ["/clip"]
    assert_same_audio(generation, tight.speak(ref_audio=LOW, **options))


@pytest.mark.parametrize(
    ("method", "path", "sent", "status"),
    [
        ("POST", ROUTE, SHORT, 200),
        ("POST", ROUTE, SHORT | {"model": "tts-1"}, 200),
        ("POST", ROUTE, SHORT | {"stream": True}, 200),
        ("POST", ROUTE, SHORT | {"sample_rate": 1}, 400),
        ("POST", ROUTE, SHORT | {"speed": 9}, 400),
        ("POST", ROUTE, SHORT | {"voice": "nobody"}, 400),
        ("POST", f"{ROUTE}/batch", {"items": [SHORT]}, 200),
        ("POST", f"/open-webui{ROUTE}", SHORT, 200),
        ("GET", "/open-webui/v1/audio/voices", None, 200),
        ("DELETE", "/v1/audio/voices/nobody", None, 404),
    ],
)
def test_the_key_and_cors_cover_what_the_gateway_answers(tight, method, path, sent, status):
    def ask(method, **headers):
        return tight.http.request(method, path, json=sent, headers={"Origin": PAGE} | headers)

    preflight = {"Access-Control-Request-Method": method, "Authorization": ""}
    answers = ask(method), ask(method, Authorization="Bearer wrong"), ask("OPTIONS", **preflight)
    assert [answer.status_code for answer in answers] == [status, 401, 200]
    for answer in answers:
        assert answer.headers.get_list("access-control-allow-origin") == [PAGE]


def test_the_page_needs_no_key(tight):
    with httpx.Client(base_url=tight.url, trust_env=False) as stranger:
        assert stranger.get("/").headers["content-type"].startswith("text/html")
        assert stranger.get("/page/main.js").status_code == 200
        assert stranger.post("/").status_code == 401
