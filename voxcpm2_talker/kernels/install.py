"""Gives a model each kernel that matches plain torch on its device. This also compiles them."""

import logging
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from voxcpm2_talker.kernels.examples import Examples
from voxcpm2_talker.model import ops
from voxcpm2_talker.model.voxcpm2 import VoxCPM2

logger = logging.getLogger(__name__)

Operator = Callable[..., Any]
Verdicts = dict[str, str | None]  # for each kernel, why it is not used

TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 0.03}  # of each row's norm


def install_kernels(model: VoxCPM2, block_size: int) -> Verdicts:
    try:
        operators = import_module(f"voxcpm2_talker.kernels.{model.device.type}.operators").OPERATORS
    except ImportError as error:  # Triton or Numba is missing, or does not suit this NumPy
        logger.warning("plain torch is used in place of all kernels: %s", error)
        return {"compiler": str(error)}
    return install(model, block_size, operators)


@torch.inference_mode()
def install(model: VoxCPM2, block_size: int, operators: Mapping[str, Operator]) -> Verdicts:
    verdicts: Verdicts = dict.fromkeys(operators)
    for name, args in Examples(model, block_size):
        if name in operators:
            verdicts[name] = verdicts[name] or _fault(operators[name], getattr(ops, name), args)
    for name, fault in verdicts.items():
        setattr(model.ops, name, getattr(ops, name) if fault else operators[name])
        if fault:
            logger.warning("kernel %s is replaced by plain torch: %s", name, fault)
    return verdicts


def _fault(kernel: Operator, plain: Operator, args: tuple[Any, ...]) -> str | None:
    want = _outcome(plain, args)  # outside the `try`: after a device fault, start-up ends here
    try:
        matches = all(map(_is_close, _outcome(kernel, args), want))
    except Exception as error:  # the compilers, their launchers and CUDA share no base class
        return f"{type(error).__name__}: {error}"
    return None if matches else "it differs from plain torch"


def _outcome(operator: Operator, args: tuple[Any, ...]) -> list[Tensor]:
    """The results, and the first argument, which an operator may write to."""
    written = args[0].clone()
    results = operator(written, *args[1:])
    return [*(results if isinstance(results, tuple) else [results]), written.nan_to_num()]


def _is_close(got: Tensor, want: Tensor) -> bool:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    error, size = ((t.float()).norm(dim=-1) for t in (got.float() - want, want))
    return bool((error <= TOLERANCES[want.dtype] * size).all())
