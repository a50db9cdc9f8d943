"""The traffic that broke the talker that this one replaces."""

from concurrent.futures import ThreadPoolExecutor

import torch

from e2e.server import from_pcm
from e2e.traffic import LONG, SHORTS, mixed, mixed_requests, staggered
from tests.oracle import assert_same_audio
from voxcpm2_talker import Engine, Request


def assert_each_equals_its_solo_run(server, requests, takes):
    for request, take in zip(requests, takes, strict=True):
        assert_same_audio(take, server.speak(**request))


def test_this_traffic_does_not_depend_on_rounding(tiny):
    """Batching moves the quantiser's input by up to 3e-6 of a level, and timing picks the batches.

    A value that close to an edge would make the tests below fail at random. If this one fails,
    change the traffic's seeds.
    """
    engine, values, used = Engine(tiny, device="cpu"), [], []
    model = engine._loop._talker.model
    quantiser, run_lms = model.fsq_layer, model.run_lms
    quantiser.in_proj.register_forward_hook(lambda _, __, out: values.append(out.tanh()))
    model.run_lms = lambda *args: used.append(args[1].clone()) or run_lms(*args)
    requests = [LONG, *SHORTS, *mixed_requests(40)]
    long, *_ = engine.speak_many(Request(**request) for request in requests)
    levels = torch.cat(values)[torch.cat(used)] * quantiser.scale
    assert (levels % 1 - 0.5).abs().min() > 2e-5
    assert long.seconds > 40 * 0.16


def test_short_requests_arrive_while_a_long_one_decodes(server):
    heard, calls = [], []
    with server.watch() as steps, ThreadPoolExecutor(len(SHORTS)) as pool:
        for chunk in server.chunks(**LONG):
            heard.append(chunk)
            if len(heard) % 2 and len(calls) < len(SHORTS):
                calls.append(pool.submit(server.speak, **SHORTS[len(calls)]))
    takes = [from_pcm(b"".join(heard)), *(call.result() for call in calls)]
    assert sum(step["prefill"] for step in mixed(steps)) == len(SHORTS), "each joined mid-decode"
    assert_each_equals_its_solo_run(server, [LONG, *SHORTS], takes)


def test_forty_staggered_requests(server):
    requests = mixed_requests(40)
    with server.watch() as steps:
        takes = staggered(server, requests, mean_gap=0.1)
    assert len(mixed(steps)) >= 5
    assert max(step["decode"] for step in steps) >= 3
    assert_each_equals_its_solo_run(server, requests, takes)


def test_the_only_client_disconnects(server):
    with server.watch() as whole:
        server.speak(**LONG)
    with server.watch() as cut:
        stream = server.chunks(**LONG)
        next(stream)
        stream.close()
    assert len(cut) < len(whole)
