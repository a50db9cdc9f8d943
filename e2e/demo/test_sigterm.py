"""How the server on vllm-omni ends at SIGTERM."""

import pytest

from e2e.endings import assert_sigterm_lets_calls_end_and_a_second_does_not
from e2e.server import is_healthy


@pytest.mark.ends_server("demo")
def test_sigterm_lets_calls_end_and_a_second_does_not(demo):
    assert is_healthy(demo)
    assert_sigterm_lets_calls_end_and_a_second_does_not(demo)
