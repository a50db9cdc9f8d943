"""Whatever happens around it, each request equals its solo run."""

import random
from collections import Counter
from functools import partial

import pytest

from tests.simulation.conftest import SHAPE
from tests.simulation.machine import MAX_LIVE, Lifecycle
from tests.simulation.sharing_host import SharingHost
from voxcpm2_talker.core.talker import Talker

RARE_PATHS = [
    "mixed step",
    "split prefill",
    "last chunk of one position",
    "resumed",
    "solve resumed in a batch",
    "solve resumed alone",
    "padded batch",
    "prefix reused",
    "block shared in a step",
    "id finished and new in one step",
    "finished id never seen",
    "idle step that releases",
    "voice evicted",
    "prefix evicted",
    "NaN ended a request",
    "failed prefill",
    "failed prefill in a batch",
]


@pytest.fixture(scope="module")
def vllm_host(vllm_omni, endless):
    from tests.simulation.vllm_host import VllmHost, vllm_config

    return partial(VllmHost, vllm_config(endless, SHAPE, MAX_LIVE))


@pytest.fixture
def machine(vllm_host, talker, examples):
    """Yields a state machine that a test steps by hand, against vLLM's scheduler."""
    machine = Lifecycle(vllm_host, talker, examples, Counter())
    yield machine
    machine.teardown()


def finish(machine):
    machine.drain()
    machine.earlier_output_is_unchanged_and_new_output_equals_solo()
    machine.only_victims_fail()
    assert machine.host.manager.in_use == 0


def test_under_a_scheduler_that_does_anything(simulate):
    simulate(SharingHost, [*RARE_PATHS, "absent while another arrives"])


def test_without_graphs(simulate, model):
    paths = [path for path in RARE_PATHS if path != "padded batch"]
    simulate(SharingHost, [*paths, "prefill by with_decodes"], Talker(model, SHAPE, MAX_LIVE))


def test_under_vllms_scheduler(simulate, vllm_host):
    simulate(vllm_host, RARE_PATHS)


def test_with_three_in_ten_cache_entries_evicted_at_every_step(machine):
    rng = random.Random(0)
    for step in range(60):
        machine.admit([rng.choice([0, 1, 2, 5, 6])])
        machine.host.step(meanwhile=partial(machine.evict, step))
    finish(machine)
    for path in ("voice evicted", "prefix evicted", "prefix reused", "resumed"):
        assert machine.reached[path], path


def test_a_failed_prefill_publishes_nothing(machine):
    machine.host.deadlines = {"r1": None}  # as a live stream, the duplicate would go first
    machine.fail_a_prefill_beside_a_duplicate(0)
    machine.run_everyone()
    assert machine.host.jobs["r0"].end.finish_reason == "error"
    assert not machine.reached["prefix reused"], "the duplicate computed its own"
    machine.admit([2])
    finish(machine)
    assert machine.reached["prefix reused"]


def test_blocks_that_go_bad_in_the_cache_cost_one_request_and_are_dropped(machine):
    machine.admit([0])
    machine.drain()
    machine.talker.cache.data.fill_(float("nan"))
    machine.admit([0])
    machine.poisoned.add("r1")
    machine.drain()
    assert "non-finite" in machine.host.jobs["r1"].end.error
    machine.admit([0])
    finish(machine)


def test_a_request_is_aborted_while_its_step_runs(machine):
    machine.admit([0, 2])
    machine.host.step(meanwhile=partial(machine.abort, 0, None))
    finish(machine)
    assert not machine.host.jobs["r0"].chunks
