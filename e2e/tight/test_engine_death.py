"""How the server on vllm-omni ends when its engine is killed."""

import pytest

from e2e.endings import assert_it_fails_with_its_engine
from e2e.server import is_healthy
from tests.sounds import speech, written


@pytest.mark.ends_server("tight")
def test_the_server_ends_with_a_failure(tight):
    assert is_healthy(tight)
    short_clip = written(speech(16_000, 1), 16_000)  # with it, each segment fits the context
    assert_it_fails_with_its_engine(tight, "kill", ref_audio=short_clip, segment_chars=30)
    assert "has hung" not in tight.log
