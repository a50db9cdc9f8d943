"""Sends calls in whole vectors to the kernels, and any others to plain torch.

All calls of the published model are in whole vectors.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from voxcpm2_talker.kernels.cpu import attention, pointwise, solver, vae
from voxcpm2_talker.kernels.cpu.vectors import LANES
from voxcpm2_talker.model import ops

Fits = Callable[[tuple[Tensor, ...]], bool]  # from a call's arguments


def _width_fills(vectors: int) -> Fits:
    return lambda args: args[0].shape[-1] % (vectors * LANES) == 0


def _signal_folds(index: int) -> Fits:
    return lambda args: args[index].shape[-2] % vae.fold_of(args[index]) == 0


KERNELS: dict[str, tuple[Callable[..., Any], Fits]] = {
    "add_norm": (pointwise.add_norm, _width_fills(1)),
    "gate": (pointwise.gate, _width_fills(2)),
    "solver_step": (solver.solver_step, _width_fills(1)),
    "attend_short": (attention.attend_short, _width_fills(2)),
    "store": (attention.store_keys, _width_fills(2)),
    "attend_paged": (attention.attend_paged, _width_fills(2)),
    "snake": (vae.snake, _signal_folds(0)),
    "spread": (vae.spread, _signal_folds(2)),
}


def _where_it_fits(name: str) -> Callable[..., Any]:
    kernel, fits = KERNELS[name]
    plain = getattr(ops, name)

    def operator(*args: Any) -> Any:
        return (kernel if fits(args) else plain)(*args)

    return operator


OPERATORS = {name: _where_it_fits(name) for name in KERNELS}
