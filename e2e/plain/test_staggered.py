"""The traffic that broke the talker that this one replaces."""

from concurrent.futures import ThreadPoolExecutor

from e2e.server import from_pcm
from e2e.traffic import LONG, SHORTS, mixed, mixed_requests, staggered
from tests.oracle import assert_same_audio, far_from_rounding, loop_of
from voxcpm2_talker import Engine, Request


def assert_each_equals_its_solo_run(server, requests, generations):
    for request, generation in zip(requests, generations, strict=True):
        assert_same_audio(generation, server.speak(**request))


def test_this_traffic_does_not_depend_on_rounding(tiny):
    """Timing picks the batches, so otherwise the tests below would fail at random."""
    engine, requests = Engine(tiny, device="cpu"), [LONG, *SHORTS, *mixed_requests(40)]
    with far_from_rounding(loop_of(engine).talker.model):
        long, *_ = engine.speak_many(Request(**request) for request in requests)
    assert long.seconds > 40 * 0.16


def test_short_requests_arrive_while_a_long_one_decodes(server):
    heard, calls = [], []
    with server.watch() as steps, ThreadPoolExecutor(len(SHORTS)) as pool:
        for chunk in server.chunks(**LONG):
            heard.append(chunk)
            if len(heard) % 2 and len(calls) < len(SHORTS):
                calls.append(pool.submit(server.speak, **SHORTS[len(calls)]))
    generations = [from_pcm(b"".join(heard)), *(call.result() for call in calls)]
    joined = sum(step["prefill"] for step in mixed(steps))  # a paced prompt counts more than once
    assert joined == sum(step["prefill"] for step in steps[1:]) >= len(SHORTS), "each in mid-decode"
    assert_each_equals_its_solo_run(server, [LONG, *SHORTS], generations)


def test_forty_staggered_requests(server):
    requests = mixed_requests(40)
    with server.watch() as steps:
        generations = staggered(server, requests, mean_gap=0.1)
    assert len(mixed(steps)) >= 5
    assert max(step["decode"] for step in steps) >= 3
    assert_each_equals_its_solo_run(server, requests, generations)


def test_the_only_client_disconnects(server):
    with server.watch() as whole:
        server.speak(**LONG)
    with server.counting(), server.watch() as cut:
        stream = server.chunks(**LONG)
        next(stream)
        stream.close()
    assert len(cut) < len(whole)
