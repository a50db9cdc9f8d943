"""This ends the package's server, so its file must sort last."""

from e2e.endings import assert_it_fails_with_its_engine
from e2e.server import is_healthy


def test_the_server_ends_with_a_failure(demo):
    assert is_healthy(demo)
    assert_it_fails_with_its_engine(demo, "kill")
    assert "has hung" not in demo.log
