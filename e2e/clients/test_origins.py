"""Chromium's own headers: another origin's page is refused, and ours works behind a TLS proxy."""

import shutil
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest
from playwright.sync_api import expect

from e2e.browser import INSECURE_HOST
from e2e.page import TIMEOUT_SECONDS, VOICES, speak, visit
from e2e.server import running
from e2e.test_rollout import needs_nginx, proxy_for
from tests.loopback import serving
from tests.oracle import LOW

OPEN_SOCKET = """url => new Promise((resolve) => {
  const socket = new WebSocket(url);
  socket.onopen = () => resolve(true);
  socket.onerror = () => resolve(false);
})"""
PLAY = """url => new Promise((resolve) => {
  const audio = new Audio(url);
  audio.onloadedmetadata = () => resolve(true);
  audio.onerror = () => resolve(false);
})"""
READ = "([url, method]) => fetch(url, { method }).then((answer) => answer.ok, () => false)"
REPLACE = """([url, clip]) => {
  const body = new FormData();
  body.set("name", "kept");
  body.set("consent", "replaced");
  body.set("audio_sample", new Blob([new Uint8Array(clip)]));
  return fetch(url, { method: "POST", body, mode: "no-cors" }).then(() => null);
}"""


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_a_page_of_another_origin_can_only_link_to_ours(demo, browser):
    demo.upload("kept", LOW.read_bytes()).raise_for_status()
    voices = demo.url + VOICES
    with serving(BlankPage) as url, browser.new_context() as context:
        page = context.new_page()
        page.goto(url)
        assert not page.evaluate(READ, [voices, "GET"])
        assert not page.evaluate(READ, [f"{voices}/kept", "DELETE"])
        assert not page.evaluate(PLAY, f"{voices}/kept/audio")
        assert not page.evaluate(OPEN_SOCKET, f"ws://127.0.0.1:{demo.port}/tts/websocket")
        page.evaluate(REPLACE, [voices, list(LOW.read_bytes())])
        page.set_content(f'<a href="{demo.url}/">Speak</a>')
        page.get_by_role("link").click()
        expect(page.locator("#model")).to_have_text("demo")
        assert page.goto(f"http://{INSECURE_HOST}:{demo.port}/").status == 403
    saved = demo.http.get(VOICES).json()["uploaded_voices"]
    assert [voice["consent"] for voice in saved if voice["name"] == "kept"] == ["test"]
    demo.http.delete(f"{VOICES}/kept").raise_for_status()


@pytest.fixture(scope="module")
def named(tmp_path_factory, pytestconfig):
    command = ["voxcpm2-talker", "serve", "demo", "--engine", pytestconfig.getoption("--engine")]
    command += ["--allowed-hosts", INSECURE_HOST]
    with running(command, tmp_path_factory.mktemp("named")) as server:
        yield server


@needs_nginx
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_our_page_works_behind_the_shipped_proxy(named, browser, tmp_path, scheme):
    pem = None
    if scheme == "https":
        pem = tmp_path / "tls.pem"
        request = [shutil.which("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=test"]
        subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with (
        proxy_for([named.port] * 2, tmp_path, pem) as proxy,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        page = context.new_page()
        url = f"{scheme}://{INSECURE_HOST}:{proxy.port}"
        visit(page, url)
        assert len(speak(page))
        assert page.evaluate(OPEN_SOCKET, f"{url.replace('http', 'ws', 1)}/tts/websocket")
