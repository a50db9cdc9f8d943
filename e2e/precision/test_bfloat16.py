"""The published model's dtype, on the real server, with a voice at full scale."""

import numpy as np
import pytest

from e2e.server import running
from tests.checkpoint import TINY, write_checkpoint
from tests.oracle import TEXT, assert_same_audio
from tests.sounds import speech, written
from voxcpm2_talker import Engine
from voxcpm2_talker.backends.vllm_omni.config.model_view import typed_view

OPTIONS = {"seed": 0, "ref_audio": written(speech(16_000, 3), 16_000), "max_new_tokens": 4}


@pytest.fixture(scope="module")
def loud(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("loud"), TINY | {"dtype": "bfloat16"}, gain=2)


@pytest.fixture(scope="module")
def server(loud, tmp_path_factory):
    command = ["vllm", "serve", typed_view(loud), "--omni", "--host", "127.0.0.1"]
    polling = {"VLLM_OMNI_EVENT_DRIVEN_ORCH": "0"}  # vllm-omni's default, which no other server has
    with running(command, tmp_path_factory.mktemp("bfloat16"), **polling) as server:
        yield server


def test_a_bfloat16_checkpoint_is_served_in_bfloat16(server, loud):
    assert "talker=voxcpm2-talker device=cpu dtype=bfloat16" in server.log
    want = Engine(loud, device="cpu").speak(TEXT, **OPTIONS).audio
    assert_same_audio(server.stream(TEXT, **OPTIONS), want)


def test_a_loud_voice_streams_the_samples_that_it_buffers(server):
    buffered = server.speak(TEXT, **OPTIONS)
    assert np.abs(buffered).max() > 0.95
    assert np.array_equal(server.stream(TEXT, **OPTIONS), buffered)


def test_a_cached_clip_gives_the_samples_of_a_fresh_one(server):
    options = OPTIONS | {"ref_audio": written(speech(16_000, 5), 16_000)}
    with server.counting() as gained:
        fresh, cached = (server.speak(TEXT, **options) for _ in range(2))
    assert gained["reused_positions_total"] == 32
    assert np.array_equal(fresh, cached)
