"""A server with a tiny KV cache, a tiny token budget and planted faults."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from e2e.replies import events_of
from e2e.server import wait_for
from e2e.tight.faults import FAILS_IN_PREFILL, LOST_IN_DECODE, LOST_IN_PREFILL, NAN_IN_PREFILL
from e2e.traffic import LONG, mixed, mixed_requests, staggered
from tests.oracle import assert_same_audio
from tests.sounds import speech, written


def test_split_and_preempted_requests_lose_and_repeat_nothing(tight, solo):
    requests = mixed_requests(20)
    with tight.counting() as gained, tight.watch() as steps:
        generations = staggered(tight, requests, mean_gap=0.005)
    assert mixed(steps)
    for name in ("preemptions", "mixed_steps", "eager_steps", "reused_positions"):
        assert gained[f"{name}_total"], name
    assert gained["takes_total.stop"] + gained["takes_total.length"] == len(requests)
    assert sum(step["prefill"] for step in steps) > 2 * len(requests), "prompts were split"
    for request, generation in zip(requests, generations, strict=True):
        assert_same_audio(generation, solo(request))


def test_a_request_that_is_preempted_in_decode_loses_and_repeats_nothing(tight, solo):
    """Two of these prompts fit the cache, and no two results do, in whatever order they come."""
    request = {"text": "A cloned request goes on, and nobody disturbs it.", "seed": 12}
    request |= {"ref_audio": written(speech(16_000, 1), 16_000), "max_new_tokens": 60}
    with tight.watch() as steps:
        generations = staggered(tight, [request] * 3, mean_gap=0.005)
    assert any(step["recompute"] for step in steps)
    for generation in generations:
        assert_same_audio(generation, solo(request))


@pytest.mark.parametrize("seed", [LOST_IN_DECODE, LOST_IN_PREFILL])
def test_the_original_fault_ends_one_request(tight, solo, seed):
    requests = mixed_requests(6)
    with tight.counting() as gained, ThreadPoolExecutor(1) as pool:
        victim = pool.submit(tight.post, "A victim whose prompt takes three steps.", seed=seed)
        generations = staggered(tight, requests, mean_gap=0.005)
        assert victim.result().status_code == 500
    assert "residual_inputs has no rows" in victim.result().text
    assert gained["failures_total.mismatch"] == gained["refused_replays_total"] == 1
    for request, generation in zip(requests, generations, strict=True):
        assert_same_audio(generation, solo(request))


def test_a_stream_that_fails_does_not_end_as_if_whole(tight):
    with pytest.raises(httpx.RemoteProtocolError):
        tight.stream("A victim", seed=LOST_IN_DECODE)
    with pytest.raises(httpx.RemoteProtocolError):
        tight.post("A victim", seed=LOST_IN_DECODE, model="tts-1", stream_format="sse")
    events = events_of(tight.post("A victim", seed=LOST_IN_DECODE, stream=True).text)
    assert events[-1]["type"] == "speech.audio.error"


def test_a_stream_that_fails_before_its_first_audio_is_a_500(tight):
    response = tight.post("A victim", seed=FAILS_IN_PREFILL, model="tts-1")
    assert response.status_code == 500 and "planted" in response.json()["error"]["message"]


def test_a_generation_that_fills_the_context_delivers_its_last_patch(tight, solo):
    request = {"text": "x" * 123, "seed": 0, "max_new_tokens": 3}
    generation = tight.speak(**request)
    assert len(generation) == 3 * 7680
    assert_same_audio(generation, solo(request))


@pytest.mark.parametrize(
    ("seed", "cause"), [(FAILS_IN_PREFILL, "exception"), (NAN_IN_PREFILL, "non_finite")]
)
def test_a_voice_is_reused_and_unharmed_after_a_failed_prefill(tight, solo, seed, cause):
    clip = written(speech(16_000, 3) * seed / 1000, 16_000)  # one that the server has not heard
    requests = [{"text": f"Heir {i}", "seed": i, "ref_audio": clip} for i in range(3)]
    with tight.counting() as gained:
        assert tight.post("A victim", seed=seed, ref_audio=clip).status_code == 500
        generations = [tight.speak(**request) for request in requests]
    assert gained[f"failures_total.{cause}"] == 1
    assert gained["reused_positions_total"] == 2 * 16, "the first heir computes, the others reuse"
    # An exception ends the victim in mid-clip, and half a clip is not kept.
    hits = 2 if cause == "exception" else 3
    assert (gained["voice_cache_misses_total"], gained["voice_cache_hits_total"]) == (1, hits)
    for request, generation in zip(requests, generations, strict=True):
        assert_same_audio(generation, solo(request))


def test_vllms_gauges_return_to_zero_after_clients_leave(tight):
    def running():
        names = "vllm:num_requests_running", "vllm:num_requests_waiting"
        found = [count for name, count in tight.metrics().items() if name.startswith(names)]
        assert found
        return sum(found)

    for _ in range(3):  # vllm-omni drops all reports but one a second, so one round may be lucky
        with tight.counting():
            time.sleep(1)
            next(tight.chunks(**LONG))
        wait_for(lambda: not running(), "vLLM's gauges", seconds=20)


def test_clients_leave_while_others_wait_run_or_are_preempted(tight, solo):
    def leave(number):
        if number % 2:
            next(tight.chunks(**LONG))
            return
        with pytest.raises(httpx.TimeoutException):
            sent = {"input": LONG["text"], "seed": LONG["seed"]}
            tight.http.post("/v1/audio/speech", json=sent, timeout=0.02 + number / 50)

    requests = mixed_requests(8)
    with tight.counting() as gained, ThreadPoolExecutor(10) as pool:
        leavers = pool.map(leave, range(10))
        generations = staggered(tight, requests, mean_gap=0.05)
        list(leavers)
    assert gained["takes_total.stop"] + gained["takes_total.length"] == len(requests)
    for request, generation in zip(requests, generations, strict=True):
        assert_same_audio(generation, solo(request))
