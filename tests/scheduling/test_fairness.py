"""One caller's many books do not hold up another's one, in admission or in an engine."""

import asyncio
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace as Bag

import pytest
from starlette.testclient import TestClient

from tests.server.echo import EchoClient
from tests.server.host import PROMPTS, app_on
from tests.synthesis.test_session import run
from voxcpm2_talker import Request
from voxcpm2_talker.backends.embedded.scheduler import Scheduler
from voxcpm2_talker.backends.vllm_omni.engine.payload import caller_of
from voxcpm2_talker.errors import QueueFullError
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.scheduling.batch_slots import assign_batch_slots, max_streams
from voxcpm2_talker.scheduling.costs import DEFAULT_WORK
from voxcpm2_talker.scheduling.job import Job
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.step.plan import StepResult


async def queued(asking, count):
    tasks = [asyncio.create_task(asking()) for _ in range(count)]
    await asyncio.sleep(0)
    return tasks


def test_freed_permits_even_out_the_callers():
    async def compete():
        ann, ben = map(Admission(8).for_caller, ("ann", "ben"))
        held = [await ann.enter() for _ in range(8)]
        anns, bens = await queued(ann.wait, 100), await queued(ben.wait, 8)
        served = []
        for permit in held:
            permit.release()
            await asyncio.sleep(0)
            served.append([sum(task.done() for task in tasks) for tasks in (anns, bens)])
        return served

    served = run(compete())
    assert (served[2], served[-1]) == ([0, 3], [4, 4])


def test_a_full_queue_takes_another_caller_up_to_its_share():
    async def compete():
        ann, ben = map(Admission(8).for_caller, ("ann", "ben"))
        held = [await ann.enter() for _ in range(8)]
        await queued(ann.wait, 100)
        with pytest.raises(QueueFullError):
            await ann.enter()
        for task in await queued(ben.enter, 7):  # those who leave free their places
            task.cancel()
        await asyncio.sleep(0)
        first, *waiting, refused = await queued(ben.enter, 8)
        assert isinstance(refused.exception(), QueueFullError)
        held[0].release()
        await first
        assert not any(task.done() for task in waiting)

    run(compete())


def test_nobody_waits_for_the_permits_of_live_streams():
    async def compete():
        ann, ben = map(Admission(4).for_caller, ("ann", "ben"))
        for _ in range(4):
            await ann.enter(LiveStream())
        with pytest.raises(QueueFullError):
            await ben.enter()

    run(compete())


def test_batch_slots_are_shared_between_callers():
    """Each generation ends at its first step, and all of Ann's came before any of Ben's."""
    clock = iter(range(10**6))
    cache = Bag(num_blocks=10**4, block_size=16)
    scheduler = Scheduler(cache, rows=4, clock=lambda: next(clock) / 1000)
    prompt = PROMPTS.build(Request("One.", max_new_tokens=1))
    for caller, count in (("ann", 100), ("ben", 6)):
        for number in range(count):
            scheduler.add(f"{caller} {number}", replace(prompt, caller=caller))
    ended = []
    while scheduler.has_work:
        done = [req_id for req_id, span in scheduler.plan().spans.items() if span.generates]
        scheduler.update(dict.fromkeys(done, StepResult(prompt.token_ids, "stop")))
        ended += [req_id.split()[0] for req_id in done]
    assert Counter(ended) == {"ann": 100, "ben": 6}
    assert ended[:16].count("ben") == 6 and "ann" in ended[:4]


def test_a_newcomer_has_a_row_at_once_and_in_every_step_beside_a_full_batch():
    """No generation ends, so none of Ann's frees a slot."""

    def step():
        rows = [req_id for req_id, span in scheduler.plan().spans.items() if span.generates]
        scheduler.update(dict.fromkeys(rows, StepResult(prompt.token_ids, None)))
        return rows

    clock = iter(range(10**6))
    cache = Bag(num_blocks=10**4, block_size=16)
    scheduler = Scheduler(cache, rows=4, clock=lambda: next(clock) / 1000)
    prompt = PROMPTS.build(Request("One.", max_new_tokens=100))
    for caller in ("ann", "ben"):
        for number in range(20):
            scheduler.add(f"{caller} {number}", replace(prompt, caller=caller))
        steps = [step() for _ in range(12)]
    assert all("ben 0" in rows for rows in steps[2:])
    spoken = {req_id for rows in steps for req_id in rows}
    assert spoken == {"ben 0", "ann 0", "ann 1", "ann 2", "ann 3"}


@pytest.mark.parametrize("streams", [0, max_streams(4) - 2, max_streams(4) + 5])
def test_many_callers_never_take_more_slots_than_there_are(streams):
    def admit(count, deadline):
        jobs.extend(Job("", [False], DEFAULT_WORK, deadline, 0, f"{n}") for n in range(count))
        for job in assign_batch_slots(jobs, 4, 10**4, lambda job: 1).admitted:
            job.has_batch_slot = True
        return sum(job.has_batch_slot for job in jobs)

    jobs = []
    live = LiveStream().deadline(0, 0, 0)
    held = admit(streams, live)
    assert admit(100, None) == held + 4 + min(4, max_streams(4) - held)
    assert admit(1000, live) == max_streams(4) + 4


def test_both_engines_learn_the_caller():
    app = app_on(engine := EchoClient(), api_keys=["one", "two"])
    for key in ("two", "one"):
        headers = {"Authorization": f"Bearer {key}"}
        TestClient(app).post("/v1/audio/speech", json={"input": "One."}, headers=headers)
    sent = [Bag(additional_information=vars(prompt)) for prompt in engine.prompts]
    assert list(map(caller_of, sent)) == ["key-2", "key-1"]
