import pytest

from e2e.server import running


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    with running(["voxcpm2-talker", "serve", "demo"], tmp_path_factory.mktemp("demo")) as server:
        yield server
