"""The solver's time grids for every count of steps, as tables with a row for each evaluation."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from voxcpm2_talker.solver import MAX_TIMESTEPS, MIN_TIMESTEPS, evaluations

ROWS_PER_GRID = 2 * MAX_TIMESTEPS


def first_grid_row(timesteps: int) -> int:
    """Returns where a solve begins in the tables. Each evaluation takes the next row.

    A row that resumes at its grid's end may pad the longest solve, and must not reach the next.
    """
    return timesteps * ROWS_PER_GRID


def time_grids(dtype: torch.dtype) -> Tensor:
    """Returns each evaluation's time and step size, as [grid rows, 2]. Past a grid both are zero.

    They accumulate in the model's dtype, because the authors' do.
    """
    counts = range(MIN_TIMESTEPS, MAX_TIMESTEPS + 1)
    time, *targets = pad_sequence([_swayed(count, dtype) for count in counts])
    steps = []
    for target in targets:
        size = time - target
        steps.append(torch.stack([time, size], 1))
        time = time - size
    table: Tensor = time.new_zeros(first_grid_row(MAX_TIMESTEPS + 1), 2)
    for count, grid in zip(counts, torch.stack(steps, 1), strict=True):
        moving = grid[count - evaluations(count) : count]
        table.narrow(0, first_grid_row(count), len(moving)).copy_(moving)
    return table


def _swayed(timesteps: int, dtype: torch.dtype) -> Tensor:
    even = torch.linspace(1, 0, timesteps + 1, dtype=dtype, device="cpu")
    swayed: Tensor = even + (torch.cos(torch.pi / 2 * even) - 1 + even)
    return swayed


def step_table(sizes: Tensor) -> Tensor:
    """Returns the `steps` that `ops.solver_step` takes, as [grid rows, 3] in float32.

    After a step of size g, Adams-Bashforth extrapolates a step of size h by h / 2g. A grid's first
    step has no g, and neither has one that follows a step which bfloat16 rounded away.
    """
    sizes = sizes.float()
    before = sizes.roll(1)
    extrapolation = torch.where(before > 0, sizes / (2 * before), 0)
    numbers = torch.arange(len(sizes), device=sizes.device) % ROWS_PER_GRID
    return torch.stack([sizes, extrapolation, numbers], 1)
