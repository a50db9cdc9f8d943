"""What start-up measures of a machine, what the engine learns later, and what it admits."""

import pytest
import torch

from tests.host import SHAPE
from tests.simulation.clockwork import CPU, NOTHING
from voxcpm2_talker.core.advice import warn_if_slow
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.cuda_graphs.timing import HOST_SECONDS, measure_costs
from voxcpm2_talker.presets import EXACT, FAST, REALTIME
from voxcpm2_talker.scheduling.capacity import LIVE_STREAM_SHARE, Capacity
from voxcpm2_talker.scheduling.costs import (
    DEFAULT_WORK,
    PATCH_SECONDS,
    SolverWork,
    StepCosts,
)
from voxcpm2_talker.scheduling.deadline_scheduler import DeadlineScheduler
from voxcpm2_talker.scheduling.policy import Limits
from voxcpm2_talker.solver import SolverSettings
from voxcpm2_talker.step.plan import Span, StepResult


def modelled_gpu(rows):
    """Returns each stage's seconds: the longer of reading its weights and of its arithmetic."""
    parts = (3.8, 0.06), (0.45, 0.075), (0.5, 0.2)
    return [max(reading, rows * arithmetic) / 1e3 for reading, arithmetic in parts]


def step_of(machine, rows):
    lms, evaluation, vae = machine(rows)
    return HOST_SECONDS + lms + DEFAULT_WORK.evaluations * evaluation + vae


def carried(machine, max_rows):
    def seconds(streams):
        full, rest = divmod(streams, max_rows)
        return full * step_of(machine, max_rows) + (step_of(machine, rest) if rest else 0)

    return max(n for n in range(1, 512) if seconds(n) <= LIVE_STREAM_SHARE * PATCH_SECONDS)


@pytest.mark.parametrize("max_rows", [8, 32, 64, 128, 256])
def test_a_gpu_admits_the_streams_that_it_carries(max_rows):
    admitted = Capacity(measure_costs(modelled_gpu, max_rows, DEFAULT_WORK), max_rows).streams
    assert 0.9 <= admitted / carried(modelled_gpu, max_rows) <= 1.06


def test_a_slow_machine_times_no_wide_batch():
    timed = []
    measure_costs(lambda rows: timed.append(rows) or [0.1, 0.03 * rows, 0.03], 32, DEFAULT_WORK)
    assert set(timed) == {1, 4}


def after_steps(deadline_scheduler, now, widths):
    """Runs steps of so many rows on the modelled GPU, and returns the streams that it admits."""
    jobs = [deadline_scheduler.add(str(n), [False], DEFAULT_WORK, None) for n in range(max(widths))]
    for rows in widths:
        deadline_scheduler.choose([], Limits(128, 1024))
        now[0] += step_of(modelled_gpu, rows)
        spans = {job.req_id: Span(range(1), [0], True) for job in jobs[:rows]}
        deadline_scheduler.record(spans, dict.fromkeys(spans, StepResult(NOTHING)))
    return deadline_scheduler.capacity(128).streams


@pytest.mark.parametrize("timed_rows", [4, 128])
def test_what_wide_batches_have_shown_outlasts_a_quiet_night(timed_rows):
    now = [0.0]
    costs = measure_costs(modelled_gpu, timed_rows, DEFAULT_WORK)
    deadline_scheduler = DeadlineScheduler(costs, lambda: now[0], DEFAULT_WORK)
    busy = after_steps(deadline_scheduler, now, [128, 1, 96] * 100)
    assert busy == pytest.approx(carried(modelled_gpu, 128), rel=0.1)
    assert after_steps(deadline_scheduler, now, [1, 2, 6] * 2000) == pytest.approx(busy, rel=0.1)


def test_a_solves_work_counts_its_evaluations_and_branches():
    assert SolverWork.of(SolverSettings("ab2", 8)) == (7, 1)
    assert SolverWork.of(SolverSettings(cfg_value=1)) == (9, 0.5)
    assert SolverWork.of(SolverSettings("ab2", 6, cfg_interval=2)) == (5, 0.8)
    assert SolverWork.of_batch([SolverWork(9, 0.5), SolverWork(3, 1)]) == (9, 1)


def test_the_capacity_in_the_metrics_is_the_presets():
    presets = EXACT, FAST, REALTIME
    exact, fast, realtime = (Capacity(CPU, 32, usual=SolverWork.of(p.solver)) for p in presets)
    assert exact.streams < fast.streams < realtime.streams


@pytest.mark.parametrize(
    ("rtf", "preset", "advice"),
    [
        (0.95, EXACT, None),
        (1.5, EXACT, "--preset fast should keep up"),
        (3.5, EXACT, "--preset realtime should keep up"),
        (20, EXACT, "No preset would keep up: --preset realtime comes nearest"),
        (1.2, REALTIME, "No preset is faster"),
    ],
)
def test_a_slow_engine_names_the_preset_that_would_keep_up(model, caplog, rtf, preset, advice):
    assert model.config.dtype == torch.float32
    talker = Talker(model, SHAPE, 1, preset.solver)
    factor = rtf * PATCH_SECONDS / CPU.of_patches(1, talker.work)
    talker.costs = StepCosts(*(factor * part for part in CPU))
    warn_if_slow(talker, preset)
    assert len(caplog.messages) == bool(advice)
    if advice:
        assert advice in caplog.text and f"takes {rtf:.1f} s with the preset" in caplog.text
