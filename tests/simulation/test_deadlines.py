"""On the virtual clock: no underrun while there is capacity, no starvation, and planted bugs."""

import math
import random
from statistics import median

import pytest

from tests.simulation.clockwork import CPU, Caller, Clockwork
from voxcpm2_talker.scheduling import batch_slots, capacity, deadline_scheduler
from voxcpm2_talker.scheduling.capacity import Capacity
from voxcpm2_talker.scheduling.costs import CostMeter, StepCosts
from voxcpm2_talker.scheduling.job import Job
from voxcpm2_talker.scheduling.policy import STARVED, Policy

BACKGROUNDS = {
    "a batch of 32": lambda: [Caller(0, [100], is_live=False) for _ in range(32)],
    "8 books": lambda: [Caller(0, [60] * 20, is_live=False, text=40) for _ in range(8)],
    "12 buffered": lambda: [Caller(0, [200], is_live=False, clip=180) for _ in range(12)],
    "3 of 100 steps": lambda: [Caller(0, [99], is_live=False, timesteps=100) for _ in range(3)],
    "3 streams of 100 steps": lambda: [Caller(0, [99], timesteps=100) for _ in range(3)],
    "3 fast readers of books": lambda: [Caller(n, [60] * 20, text=40) for n in range(3)],
}


def times(machine, factor):
    return StepCosts(*(factor * part for part in machine))


def first_audio_alone():
    Clockwork(CPU, 1, jitter=0).run([caller := Caller(0, [5])])
    return caller.first_audio


def assert_no_underrun(callers):
    assert max(caller.silence for caller in callers) == 0, "a gap"


def beside_a_background(name, rows):
    live = [Caller(5 + 4.01 * n, [20, 20]) for n in range(5)]
    Clockwork(CPU, rows).run([*BACKGROUNDS[name](), *live], until=40)
    assert all(caller.ended for caller in live), "a live caller is starved"
    assert_no_underrun(live)
    assert max(c.first_audio for c in live) <= 4 * first_audio_alone(), "late first audio"


def crowd_of(rng, count, span):
    def caller():
        segments = [rng.randint(4, 60) for _ in range(rng.randint(1, 5))]
        options = {"clip": rng.choice([0, 0, 0, 30, 60]), "speed": rng.choice([1, 1, 1, 0.8, 1.5])}
        options |= {"timesteps": rng.choice([4, 10, 10, 10, 16]), "text": rng.randint(3, 40)}
        return Caller(rng.uniform(0, span), segments, retries=True, **options)

    return [caller() for _ in range(count)]


def under_a_crowd(seed=0, rows=32, **options):
    """Runs three times as many streams as fit, which retry, beside books that must not starve."""
    live = crowd_of(random.Random(seed), 100, 60)
    books = [Caller(0, [200] * 9, is_live=False), Caller(0, [99], is_live=False, timesteps=100)]
    Clockwork(CPU, rows, seed, **options).run([*live, *books], until=1000)
    assert all(caller.ended for caller in (*live, *books)), "starved"
    assert max(book.longest_wait for book in books) < 5 * STARVED * CPU.quantum, "starved"
    assert_no_underrun(live)
    assert sum(caller.refusals for caller in live) > 100


@pytest.mark.parametrize("rows", [4, 32])
@pytest.mark.parametrize("name", BACKGROUNDS)
def test_a_live_caller_hardly_notices(name, rows):
    beside_a_background(name, rows)


@pytest.mark.parametrize("rows", [2, 4, 32])
@pytest.mark.parametrize("seed", range(3))
def test_no_admitted_stream_underruns_and_nobody_starves(seed, rows):
    under_a_crowd(seed, rows)


@pytest.mark.parametrize(("intervals", "most"), [([1], 9), ([2], 11), ([2, 3, 1], 9)])
def test_streams_with_fewer_branches_count_for_less_unless_others_need_them(intervals, most):
    crowd = [
        Caller(n / 7, [60, 60], timesteps=6, cfg_interval=intervals[n % len(intervals)])
        for n in range(30)
    ]
    assert Clockwork(CPU, 32, jitter=0.02).run(crowd).max_live_streams == most
    assert_no_underrun(crowd)


def with_a_wrong_first_measure(factor=0.4):
    warm = Clockwork(CPU, 32, believed=times(CPU, factor)).run([Caller(0, [20]), Caller(0, [9])])
    warm.run(live := [Caller(5, [60]) for _ in range(20)])
    assert_no_underrun(live)
    assert 3 <= sum(not caller.refusals for caller in live) <= 6


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_the_machines_speed_is_learned(factor):
    with_a_wrong_first_measure(factor)


def test_the_meter_tells_a_rows_cost_from_a_passes_and_shrugs_off_a_freeze():
    meter = CostMeter(CPU._replace(solver=2 * CPU.solver, solver_row=CPU.solver_row / 2))
    for rows in [1, 2, 4, 8] * 20:
        meter.learn(StepCosts(1, 1, rows, 9, 9 * rows, 1, rows, 0, 0), CPU.of_patches(rows))
    meter.learn(StepCosts(1, 1, 1, 9, 9, 1, 1, 0, 0), 60)
    for rows in (1, 32):
        assert meter.costs.of_patches(rows) == pytest.approx(CPU.of_patches(rows), rel=0.25)


def with_more_streams_than_rows():
    Clockwork(CPU, 2).run(live := [Caller(0, [100]) for _ in range(4)])
    assert not any(caller.refusals for caller in live)
    assert max(c.first_audio for c in live) <= 8 * first_audio_alone(), "late first audio"
    assert_no_underrun(live)


def test_twice_as_many_live_streams_as_rows():
    with_more_streams_than_rows()


@pytest.mark.parametrize("rows", [1, 2, 4, 32])
def test_the_capacity_in_the_metrics_is_what_admission_allows(rows):
    clockwork = Clockwork(CPU, rows).run([Caller(0, [9]) for _ in range(20)])
    assert clockwork.max_live_streams == Capacity(CPU, rows).streams > 1


def in_a_wide_batch(is_live=False):
    callers = [Caller(0, [100], is_live=is_live) for _ in range(32)]
    seconds = Clockwork(CPU, 32, jitter=0, admission=False).run(callers).now
    assert seconds < 1.05 * (100 * CPU.of_patches(32) + 32 * CPU.of_prefill(11, 0)), "slow"


@pytest.mark.parametrize("is_live", [False, True])
def test_a_wide_batch_keeps_its_throughput(is_live):
    in_a_wide_batch(is_live)


def test_a_fast_reader_has_the_whole_machine():
    Clockwork(CPU, 32, jitter=0).run([reader := Caller(0, [100] * 8)])
    assert reader.ended < 1.1 * 200 * CPU.of_patches(4)


def test_a_slow_machine_refuses_nobody_and_takes_turns():
    slow = times(CPU, 10)
    Clockwork(slow, 4).run(live := [Caller(n / 10, [30]) for n in range(12)])
    assert not any(caller.refusals for caller in live)
    assert max(caller.longest_wait for caller in live) < 5 * slow.of_patches(4)
    assert min(caller.ended for caller in live) > 0.85 * max(caller.ended for caller in live)


def test_on_a_slow_machine_a_long_clip_at_most_doubles_a_streams_step():
    slow = times(CPU, 10)
    Clockwork(slow, 4, jitter=0).run([playing := Caller(0, [60]), Caller(1, [1], clip=180)])
    assert playing.longest_wait <= 2 * slow.of_patches(2)


def when_the_background_holds_every_block():
    background = [Caller(0, [200], is_live=False) for _ in range(8)]
    clockwork = Clockwork(CPU, 8, blocks=4 * 14).run([*background, live := Caller(3, [40])])
    assert live.first_audio <= 4 * first_audio_alone(), "late first audio"
    assert clockwork.scheduler.preemptions == 1 and all(each.ended for each in background)


def test_a_stream_takes_its_blocks_from_the_background():
    when_the_background_holds_every_block()


def test_a_short_prompt_passes_a_long_clip():
    Clockwork(CPU, 4).run([cloned := Caller(0, [20], clip=600), short := Caller(0.1, [20])])
    assert short.first_audio < 6 * first_audio_alone() < cloned.first_audio
    assert_no_underrun([short, cloned])


@pytest.mark.parametrize(("rows", "starting"), [(4, 3), (2, 2)])
def test_a_burst_of_short_prompts_starts_at_once(rows, starting):
    burst = [Caller(2, [20]) for _ in range(3)]
    Clockwork(CPU, rows, jitter=0).run([playing := Caller(0, [60]), *burst])
    waits = [caller.first_audio for caller in burst]
    assert waits.count(min(waits)) == starting
    assert_no_underrun([playing, *burst])


def far_ahead():
    reader, book = Caller(0, [10] * 40), Caller(0, [200] * 3, is_live=False)
    Clockwork(CPU, 1).run([reader, book])
    assert book.ended < 1.35 * 600 * CPU.of_patches(1), "the reader keeps its row"
    assert_no_underrun([reader])


def test_a_stream_that_is_far_ahead_gives_up_its_row():
    far_ahead()


def test_later_segments_that_are_made_count_as_lead():
    clockwork = Clockwork(CPU, 16).run([Caller(0, [40, 10, 10, 200])], until=5)
    (job,) = clockwork.scheduler.deadline_scheduler.jobs.values()
    caller = clockwork.running[job.req_id].caller
    assert job.due == pytest.approx(caller.live_stream.playback.runs_out_at)


def batch():
    beside_a_background("a batch of 32", 32)


def heavy_streams():
    beside_a_background("3 streams of 100 steps", 32)


def long_prefills():
    beside_a_background("12 buffered", 32)


PLANTED = {
    "solves are never spread": (
        Policy,
        "_evaluations_within",
        lambda *_: None,
        batch,
        "late first audio",
    ),
    "batches are narrowed": (Policy, "_max_rows_within", lambda *_: 3, in_a_wide_batch, "slow"),
    "prefill is free": (Job, "prefill_within", lambda *_: 9999, long_prefills, "late|gap"),
    "every stream keeps up": (StepCosts, "keeps_up", lambda *_: True, heavy_streams, "starved"),
    "every stream is admitted": (capacity, "LIVE_STREAM_SHARE", 9, under_a_crowd, "gap|starved"),
    "slack is endless": (Policy, "_slack", lambda *_: math.inf, batch, "starved"),
    "the background gets no step": (
        Policy,
        "_is_background_due",
        lambda *_: 0,
        under_a_crowd,
        "starved",
    ),
    "nobody is far ahead": (Job, "due", 0, far_ahead, "keeps its row"),
    "streams have one batch slot a row": (
        *(batch_slots, "max_streams", lambda rows: rows),
        *(with_more_streams_than_rows, "late first audio"),
    ),
    "nothing is learned": (CostMeter, "learn", lambda *_: None, with_a_wrong_first_measure, "gap"),
    "a later segment is never due": (
        deadline_scheduler,
        "_pass_playback",
        lambda *_: 0,
        under_a_crowd,
        "gap",
    ),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(monkeypatch, bug):
    *plant, story, symptom = PLANTED[bug]
    monkeypatch.setattr(*plant)
    with pytest.raises(AssertionError, match=symptom):
        story()


def test_first_audio_is_usually_quick_under_a_crowd():
    Clockwork(CPU, 32).run(live := crowd_of(random.Random(0), 100, 60))
    assert median(c.first_audio for c in live if not c.clip) < 8 * first_audio_alone()
