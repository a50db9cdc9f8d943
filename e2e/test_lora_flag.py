"""`serve --lora`, through the gateway."""

import pytest

from e2e.endings import HANG_FLAGS, assert_it_fails_with_its_engine
from e2e.server import started
from tests.loras import SETTINGS, write_lora
from tests.oracle import HIGH, assert_same_audio
from voxcpm2_talker import Engine
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER

TEXT = "The next train leaves at ten. The flight is now boarding."
# With a cap the pieces run one by one, so timing cannot change their batches.
OPTIONS = {"ref_audio": HIGH, "seed": 0, "segment_chars": 30, "max_new_tokens": 200}


@pytest.fixture(scope="module")
def lora(tmp_path_factory):
    return write_lora(tmp_path_factory.mktemp("lora") / "lora", DEMO_FOLDER, SETTINGS["dit"])


@pytest.fixture(scope="module")
def server(lora):
    command = ["voxcpm2-talker", "serve", "demo", "--lora", "mine=lora", *HANG_FLAGS]
    with started(command, lora.parent) as server:
        yield server


def test_each_piece_of_a_long_text_has_the_adapter(server, lora):
    engine = Engine("demo", device="cpu", loras={"mine": lora})
    want = engine.speak(TEXT, lora="mine", **OPTIONS).audio
    plain = engine.speak(TEXT, **OPTIONS).audio
    assert abs(want[-24_000:] - plain[-24_000:]).max() > 0.01, "the last piece must show it"

    with server.counting() as gained:
        assert_same_audio(server.speak(TEXT, lora="mine", **OPTIONS), want)
    assert gained["takes_total.stop"] == 2
    assert_same_audio(server.stream(TEXT, lora="mine", **OPTIONS), want)
    assert_same_audio(server.speak(TEXT, **OPTIONS), plain)


def test_at_last_a_dead_engine_ends_the_server_with_a_failure(server):
    assert_it_fails_with_its_engine(server, "kill")
