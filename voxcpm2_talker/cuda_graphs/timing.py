"""Times the decode stages at start-up, so that even the first requests are scheduled well."""

import time
from collections.abc import Callable

import torch

from voxcpm2_talker.scheduling.costs import DEFAULT_WORK, PATCH_SECONDS, SolverWork, StepCosts

NARROWEST = 4  # rows, where the batch has as many. Fewer would lose a row's cost in the noise
HOST_SECONDS = 1e-3
# A position's arithmetic over a decode row's, at full size. Real steps correct these.
TEXT_SHARE, CLIP_SHARE = 0.04, 0.12
MIN_SHARE = 1e-3  # of a stage's time, for a part of it that is lost in the noise

# From rows to the seconds of the LMs, one evaluation and the VAE.
Timer = Callable[[int], list[float]]


def seconds_of(launch: Callable[[], object], device: torch.device) -> float:
    """Returns how long a launch takes until the device has finished it."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    began = time.perf_counter()
    launch()
    synchronize(device)
    return time.perf_counter() - began


def measure_costs(time_stages: Timer, max_rows: int, usual: SolverWork) -> StepCosts:
    """Fits the costs to one row, and to the widest batch that live streams can fill.

    A GPU's first rows are nearly free, so a line through small batches promises far too much. The
    batch doubles until it is full, or takes longer than its patches play.
    """
    alone = _quickest(time_stages, 1)
    rows = min(NARROWEST, max_rows)
    while True:
        costs = _line_through(alone, _quickest(time_stages, rows) if rows > 1 else alone, rows)
        if rows == max_rows or costs.of_patches(rows, usual) > PATCH_SECONDS:
            return costs
        rows = min(2 * rows, max_rows)


def _line_through(alone: list[float], together: list[float], rows: int) -> StepCosts:
    parts = []
    for one, several in zip(alone, together, strict=True):
        row = max(MIN_SHARE * one, (several - one) / max(1, rows - 1))
        parts += [max(0.1 * one, one - row), row]
    costs = StepCosts(HOST_SECONDS, *parts, 0, 0)  # type: ignore[call-arg]
    row = costs.of_row(*DEFAULT_WORK)
    return costs._replace(text_position=TEXT_SHARE * row, clip_position=CLIP_SHARE * row)


def _quickest(time_stages: Timer, rows: int) -> list[float]:
    """Returns the faster of two timings, since a first pass pays for allocating its memory."""
    return list(map(min, time_stages(rows), time_stages(rows)))
