"""Fixtures that tests/ and e2e/ share."""

import gc
import os
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

# Set before the libraries that read them are imported. Nothing may look beyond loopback.
os.environ |= {
    "TQDM_DISABLE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    # As `serve` sets them, for vLLM started without it.
    "HUMMING_DISABLE_PARALLEL_BUILD": "1",
    "VLLM_OMNI_EVENT_DRIVEN_ORCH": "1",
}
os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # a waiting thread must leave its core to a worker
pytest.register_assert_rewrite("tests.oracle", "tests.host", "tests.simulation", "e2e.server")


def pytest_addoption(parser):
    parser.addoption(
        "--lowest", action="store_true", help="also install the lowest versions that we allow"
    )
    parser.addoption(
        "--engine",
        choices=["embedded", "vllm-omni"],
        default="embedded",
        help="the engine behind the tests in e2e/clients",
    )
    parser.addoption(
        "--simulations",
        type=int,
        help="run this many lifecycle simulations from a fresh seed, in place of CI's fixed few",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "last: it may harm the tests after it in its process")
    config.addinivalue_line("markers", "ends_server(fixture): it stops that shared server")


def pytest_itemcollected(item):
    if item.config.pluginmanager.hasplugin("xdist"):
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


def group_of(item):
    """Returns the test's xdist group.

    Tests that share a server, a model or vLLM go to one worker, which sets it up once.
    """
    if item.get_closest_marker("last"):
        return "last"
    if "vllm_omni" in item.fixturenames:
        return "vllm_omni"
    package = item.path.parent
    is_shared = package.parent.name == "e2e" and (package / "conftest.py").exists()
    is_shared |= package.name == "simulation"
    return package.name if is_shared else f"{package.name}.{item.path.stem}"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Moves a test that stops a shared server behind that server's other tests.

    A server of its own would take half a minute to start.
    """
    for ending in [item for item in items if item.get_closest_marker("ends_server")]:
        (server,) = ending.get_closest_marker("ends_server").args
        neighbours = [item for item in items if item.path.parent == ending.path.parent]
        last_user = [item for item in neighbours if server in item.fixturenames][-1]
        position = items.index(last_user)
        items.remove(ending)
        items.insert(position, ending)
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)


@contextmanager
def importing():
    """Pauses the garbage collector, which would walk torch's and vLLM's modules over and over."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with importing():
        return (yield)


@pytest.fixture(scope="session")
def vllm_omni():
    """Imports vLLM for a test. An import at a file's top would slow every worker."""
    with importing():
        return pytest.importorskip("vllm_omni")


@pytest.fixture(scope="session", autouse=True)
def own_voices(tmp_path_factory):
    """Uses a temporary voice store, so that a developer's own is neither read nor written."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path_factory.mktemp("voices")))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.checkpoint import write_checkpoint

    return write_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    """A checkpoint that never stops, so that a test decides every length."""
    from tests.checkpoint import shorten, write_checkpoint

    return write_checkpoint(tmp_path_factory.mktemp("endless"), stop_rate=0, edit=shorten)


@pytest.fixture(scope="session")
def oracle(tiny):
    from tests.oracle import Oracle

    oracle = Oracle(tiny)
    oracle.speak = cache(oracle.speak)  # several suites ask for the same generations
    return oracle


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Stereo, at another rate, not a whole number of patches, and longer than an encoder chunk."""
    import soundfile

    time = np.arange(123_457) / 44_100
    noise = np.random.default_rng(0).normal(0, 0.05, len(time))
    path = tmp_path_factory.mktemp("clips") / "clip.wav"
    soundfile.write(path, np.stack([0.5 * np.sin(900 * time**2), noise], 1), 44_100)
    return path
