"""The solver's update, as `model.ops.solver_step` defines it, with torch's roundings."""

import numpy as np
from torch import Tensor

from voxcpm2_talker.kernels.cpu.jit import Array, array, inline, kernel, tensor
from voxcpm2_talker.kernels.cpu.vectors import LANES, Vector, full, load, rounded, store, total


def solver_step(
    history: Tensor, x: Tensor, velocities: Tensor, settings: Tensor, steps: Tensor
) -> Tensor:
    """Runs one solver step in one call, where torch needs 35. A patch needs only one thread."""
    rows = len(x)
    here = array(x, rows, -1)
    out = np.empty_like(here)
    past = array(history.view(-1), rows, 2, here.shape[1])  # `view` never gives a copy
    branches = array(velocities, rows, velocities.shape[1], here.shape[1])
    _step(past, here, branches, array(settings, rows, 3), array(steps, rows, 3), out)
    return tensor(out.reshape(x.shape))


@kernel
def _step(
    history: Array, x: Array, velocities: Array, settings: Array, steps: Array, out: Array
) -> None:
    for row in range(len(x)):
        cfg_value, cfg_interval, is_ab2 = settings[row, 0], settings[row, 1], settings[row, 2]
        size, extrapolation, number = steps[row, 0], steps[row, 1], steps[row, 2]
        last_velocity, last_guidance = history[row, 0], history[row, 1]
        conditional, unconditional = velocities[row, 0], velocities[row, -1]
        energy = rounded(_dot(unconditional, unconditional) + 1e-8, x)
        fit = rounded(_dot(conditional, unconditional) / energy, x)
        for i in range(0, x.shape[1], LANES):
            own, reused = load(conditional, i), load(last_guidance, i)
            if number % cfg_interval == 0:
                base = rounded(load(unconditional, i) * fit, x)
                guided = rounded(base + rounded(rounded(own - base, x) * cfg_value, x), x)
                velocity = own if cfg_value == 1 else guided
                guidance = rounded(velocity - own, x)
            else:
                guidance = reused
                velocity = rounded(own + guidance, x)
            direction = velocity
            if is_ab2 and extrapolation:
                jump = guidance - reused if cfg_interval > 1 else full(0)
                change = velocity - load(last_velocity, i) - jump
                direction = rounded(velocity + change * extrapolation, x)
            store(last_guidance, i, guidance)
            store(last_velocity, i, velocity)
            here = load(x[row], i)
            store(out[row], i, here - rounded(direction * size, x) if size else here)


@inline
def _dot(left: Array, right: Array) -> Vector:
    sums = full(0)
    for i in range(0, len(left), LANES):
        sums += rounded(load(left, i) * load(right, i), left)
    return rounded(full(total(sums)), left)
