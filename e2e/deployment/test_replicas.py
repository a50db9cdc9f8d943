"""Several engines behind one API: on one host, and as a head with a worker."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from e2e.endings import is_gone
from e2e.server import (
    ROUTE,
    body,
    free_port,
    from_pcm,
    is_healthy,
    launched,
    metrics_of,
    started,
    wait_for,
)
from tests.oracle import assert_same_audio, far_from_rounding, loop_of
from tests.stock import stock_deploy_file
from voxcpm2_talker import Engine
from voxcpm2_talker.backends.vllm_omni.config.deploy_file import PACKAGED

LIMIT = 6
REQUESTS = [
    {"text": f"Take {i} goes on for a good while.", "seed": i, "max_new_tokens": 30}
    | {"inference_timesteps": 30}
    for i in range(LIMIT + 3)
]
SHORT = {"text": "A short one.", "seed": 1, "max_new_tokens": 4}


@pytest.fixture(scope="module")
def alone(endless):
    engine = Engine(endless, device="cpu")

    def speak(request):
        with far_from_rounding(loop_of(engine).talker.model):
            return engine.speak(**request).audio

    return speak


def engines_of(server):
    found = [process for process in server.family() if "EngineCore" in process.name()]
    return sorted(found, key=lambda process: process.name())


def outcome(server, request, streams):
    """Returns the audio, or the status, or "broken" for a stream that was cut off."""
    shape = {"response_format": "pcm"} | ({"stream_format": "audio"} if streams else {})
    try:
        response = server.http.post(ROUTE, json=body(**request, **shape))
    except (httpx.RemoteProtocolError, httpx.ReadError):
        return "broken"
    return from_pcm(response.content) if response.is_success else str(response.status_code)


def speak_together(server, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: server.speak(**SHORT), range(count)))


def ours(metrics, *names):
    return [metrics[f"voxcpm2_{name}"] for name in names]


def test_one_of_two_replicas_is_killed_under_load(endless, alone, tmp_path):
    command = ["voxcpm2-talker", "serve", endless, "--replicas", 2, "--max-num-queued-reqs", LIMIT]
    command += ["--stage-overrides", '{"0": {"max_num_seqs": 2}}', "--drain-seconds", 600]
    with started(command, tmp_path) as server, ThreadPoolExecutor(len(REQUESTS)) as pool:
        victim, survivor = engines_of(server)
        speak_together(server, 4)
        wait_for(lambda: server.metrics()["voxcpm2_takes_total.length"] == 4, "both to report")
        assert ours(server.metrics(), "replicas", "local_replicas") == [2, 2]

        # Held still, so that the queue fills and both have work, however fast this machine is.
        victim.suspend()
        survivor.suspend()
        calls = []
        for i, request in enumerate(REQUESTS):
            calls.append(pool.submit(outcome, server, request, streams=i // 2 == 1))
            time.sleep(0.2)
        wait_for(lambda: sum(call.done() for call in calls) == 3, "the queue to refuse three")
        victim.resume()
        wait_for(lambda: server.metrics()["voxcpm2_live_states"] >= 2, "the victim to speak")
        victim.kill()

        wait_for(lambda: server.http.get("/ready").status_code == 503, "the drain")
        assert "replica is lost" in server.post(**SHORT).text
        names = "replicas", "local_replicas", "replicas_lost_total"
        wait_for(lambda: ours(server.metrics(), *names) == [1, 1, 1], "the metrics to show it")
        assert ours(metrics := server.metrics(), "live_states", "kv_blocks_in_use") == [0, 0]
        assert metrics["voxcpm2_takes_total.length"] >= 4, "the victim's counts are kept"
        assert is_healthy(server) and "replica 0 is gone; still serving: 1" in server.log
        survivor.resume()

        # Only a stream that had begun on the victim cannot be made again.
        results = [call.result(120) for call in calls]
        failed = sorted(result for result in results if isinstance(result, str))
        assert failed in (["429"] * 3, ["429"] * 3 + ["broken"])
        for request, result in zip(REQUESTS, results, strict=True):
            if not isinstance(result, str):
                assert_same_audio(result, alone(request))
        assert server.process.wait(60) == 1 and "needs a restart" in server.log
        wait_for(lambda: is_gone(survivor), "the other engine to end")


def mended_stock_file(folder):
    """Writes vllm-omni's own deploy file, with the two changes that its refusal insists on."""
    text = re.sub(r".*async_scheduling: true\n", "", stock_deploy_file().read_text())
    (path := folder / "mended.yaml").write_text(f"base_config: {PACKAGED}\n{text}")
    return path


def test_a_worker_joins_a_head_and_dies(endless, alone, tmp_path):
    command = ["voxcpm2-talker", "serve", endless, "--deploy-config", mended_stock_file(tmp_path)]
    command += ["--kv-cache-memory-bytes", 1 << 26, "--omni-heartbeat-timeout", 15]
    command += ["--omni-master-address", "127.0.0.1", "--omni-master-port", free_port()]
    port = free_port()
    head_command = [*command, "--omni-lb-policy", "round-robin", "--max-num-queued-reqs", 4]
    worker_command = [*command, "--headless", "--metrics-port", port]

    def worker_metrics():
        return metrics_of(httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text)

    with (
        started(head_command, tmp_path) as head,
        launched(worker_command, tmp_path / "worker") as worker,
    ):
        assert "unused here: audio_emit_every" in head.log

        def has_joined():
            assert worker.process.poll() is None, worker.log[-6000:]
            return head.metrics()["voxcpm2_replicas"] == 2

        def has_spoken():
            for generation in speak_together(head, 2):
                assert_same_audio(generation, short)
            return worker_metrics()["voxcpm2_takes_total.length"] > 0

        short = alone(SHORT)
        wait_for(has_joined, "the worker to join", seconds=600)
        wait_for(has_spoken, "the worker to take a request")
        assert ours(worker_metrics(), "local_replicas") == [1]

        family, (engine,) = worker.family(), engines_of(worker)
        engine.kill()
        # Until its heartbeat is missed, the worker still gets its share, to be made again.
        for generation in speak_together(head, 4):
            assert_same_audio(generation, short)
        assert worker.process.wait(60) == 1
        wait_for(lambda: all(map(is_gone, family)), "the worker's processes to end")
        wait_for(lambda: head.metrics()["voxcpm2_replicas"] == 1, "the head to count one replica")
        for path in ("/ready", "/v1/models", "/v1/audio/voices"):
            assert head.http.get(path).status_code == 200
        for generation in speak_together(head, 4):  # so the lost requests freed their permits
            assert_same_audio(generation, short)

        family = head.family()
        head.process.terminate()
        assert head.process.wait(180) == 0
        wait_for(lambda: all(map(is_gone, family)), "the head's processes to end")
