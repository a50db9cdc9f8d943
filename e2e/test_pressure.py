"""A server with a tiny KV cache, a tiny token budget and a planted fault."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import httpx
import pytest

import voxcpm2_talker.omni
from e2e.faulty_worker import LOST_IN_DECODE, LOST_IN_PREFILL
from e2e.server import running
from e2e.traffic import mixed, mixed_requests, staggered
from tests.loopback import serving
from tests.oracle import LOW, assert_same_audio
from voxcpm2_talker import Engine


@pytest.fixture(scope="module")
def tight(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tight")
    deploy = {
        "base_config": str(Path(voxcpm2_talker.omni.__file__).with_name("deploy.yaml")),
        "stages": [
            {"stage_id": 0, "engine_extras": {"worker_cls": "e2e.faulty_worker.FaultyWorker"}}
        ],
    }
    (folder / "deploy.yaml").write_text(json.dumps(deploy))
    command = ["voxcpm2-talker", "serve", tiny, "--deploy-config", folder / "deploy.yaml"]
    command += ["--max-model-len", 128, "--block-size", 8, "--num-gpu-blocks-override", 20]
    command += ["--max-num-batched-tokens", 16, "--max-num-seqs", 8]
    command += ["--allowed-local-media-path", LOW.parent, "--allowed-media-domains", "127.0.0.1"]
    with running(command, folder, PYTHONPATH=str(Path(__file__).parents[1])) as server:
        yield server


@pytest.fixture(scope="module")
def solo(tiny):
    engine = Engine(tiny, device="cpu")
    return lambda request: engine.speak(**request).audio


def test_split_and_preempted_requests_lose_and_repeat_nothing(tight, solo):
    requests = mixed_requests(20)
    with tight.watch() as steps:
        takes = staggered(tight, requests, mean_gap=0.005)
    assert mixed(steps)
    assert sum(step["prefill"] for step in steps) > 2 * len(requests), "prompts were split"
    assert any(step["recompute"] for step in steps), "a request was preempted in decode"
    for request, take in zip(requests, takes, strict=True):
        assert_same_audio(take, solo(request))


@pytest.mark.parametrize("seed", [LOST_IN_DECODE, LOST_IN_PREFILL])
def test_the_original_fault_ends_one_request(tight, solo, seed):
    requests = mixed_requests(6)
    with tight.watch(), ThreadPoolExecutor(1) as pool:
        victim = pool.submit(tight.post, "A victim whose prompt takes three steps.", seed=seed)
        takes = staggered(tight, requests, mean_gap=0.005)
        assert victim.result().status_code == 500
    assert "residual_inputs has no rows" in victim.result().text
    for request, take in zip(requests, takes, strict=True):
        assert_same_audio(take, solo(request))


def test_a_stream_that_fails_does_not_end_as_if_whole(tight):
    with pytest.raises(httpx.RemoteProtocolError):
        tight.stream("A victim", seed=LOST_IN_DECODE)


def test_a_take_that_fills_the_context_delivers_its_last_patch(tight, solo):
    request = {"text": "x" * 123, "seed": 0, "max_new_tokens": 3}
    take = tight.speak(**request)
    assert len(take) == 3 * 7680
    assert_same_audio(take, solo(request))


def test_a_file_is_read_only_from_the_allowed_folder(tight, solo, clip):
    take = tight.speak("Hi", seed=0, ref_audio=LOW.as_uri())
    assert_same_audio(take, solo({"text": "Hi", "seed": 0, "ref_audio": LOW}))
    assert tight.post("Hi", ref_audio=clip.as_uri()).status_code == 400


class ClipHost(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/clip" else 302)
        self.send_header("Location", "/clip")
        self.end_headers()
        self.wfile.write(LOW.read_bytes() if self.path == "/clip" else b"")


def test_a_url_is_fetched_only_from_an_allowed_domain(tight, solo):
    with serving(ClipHost) as url:
        take = tight.speak("Hi", seed=0, ref_audio=f"{url}/clip")
        other = tight.post("Hi", ref_audio=f"{url}/clip".replace("127.0.0.1", "localhost"))
        moved = tight.post("Hi", ref_audio=f"{url}/moved")
    assert_same_audio(take, solo({"text": "Hi", "seed": 0, "ref_audio": LOW}))
    assert other.status_code == 400 and "allowed domains" in other.text
    assert moved.status_code == 400
