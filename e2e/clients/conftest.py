from urllib.parse import urlsplit

import pytest

from e2e.browser import chromium
from e2e.page import TIMEOUT_SECONDS
from e2e.relay import relaying
from e2e.server import running
from tests.oracle import LOW


@pytest.fixture(scope="package")
def demo(tmp_path_factory, pytestconfig):
    command = ["voxcpm2-talker", "serve", "demo", "--engine", pytestconfig.getoption("--engine")]
    with running(command, tmp_path_factory.mktemp("clients")) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium(microphone=LOW) as browser:
        yield browser


@pytest.fixture
def relay(demo):
    with relaying(demo) as relay:
        yield relay


@pytest.fixture
def page(browser, relay):
    """A browser page on which no script may fail, no policy block, and no request leave."""
    faults, urls = [], []
    with browser.new_context(permissions=["microphone"]) as context:
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        context.on("request", lambda request: urls.append(request.url))
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
        origin = urlsplit(page.url)._replace(path="/").geturl()
    assert not faults
    assert urls
    assert all(url.removeprefix("blob:").startswith((origin, "data:")) for url in urls), urls
