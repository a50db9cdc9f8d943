"""The published model's dtype, on the real server."""

from e2e.server import running
from tests.checkpoint import TINY, write_checkpoint
from tests.oracle import LOW, TEXT, assert_same_audio
from voxcpm2_talker import Engine


def test_a_bfloat16_checkpoint_is_served_in_bfloat16(tmp_path):
    folder = write_checkpoint(tmp_path / "model", TINY | {"dtype": "bfloat16"})
    options = {"seed": 0, "ref_audio": LOW, "max_new_tokens": 4}
    with running(["vllm", "serve", folder, "--omni", "--host", "127.0.0.1"], tmp_path) as server:
        assert "talker=voxcpm2-talker device=cpu dtype=bfloat16" in server.log
        take = server.stream(TEXT, **options)
    assert_same_audio(take, Engine(folder, device="cpu").speak(TEXT, **options).audio)
