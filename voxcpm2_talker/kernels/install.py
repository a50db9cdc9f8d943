"""Installs each kernel that matches plain torch on the model's device. The check compiles them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from voxcpm2_talker.kernels.examples import DecodeRows, Examples, tokens_for
from voxcpm2_talker.model import ops
from voxcpm2_talker.model.voxcpm2 import VoxCPM2

logger = logging.getLogger(__name__)

Operator = Callable[..., Any]
Verdicts = dict[str, str | None]  # for each kernel, why it is not used

TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 0.03}  # of each row's norm
TF32_TOLERANCE = 2e-3


def install_kernels(model: VoxCPM2, block_size: int) -> Verdicts:
    try:
        operators = import_module(f"voxcpm2_talker.kernels.{model.device.type}.operators").OPERATORS
    except ImportError as error:  # Triton or Numba is missing, or does not suit this NumPy
        logger.warning("plain torch is used in place of all kernels: %s", error)
        return {"compiler": str(error)}
    verdicts = install(model, block_size, operators)
    return verdicts | _fuse_layers(model, block_size) if model.device.type == "cpu" else verdicts


@torch.inference_mode()
def install(model: VoxCPM2, block_size: int, operators: Mapping[str, Operator]) -> Verdicts:
    verdicts: Verdicts = dict.fromkeys(operators)
    for name, args in Examples(model, block_size):
        if name in operators:
            verdicts[name] = verdicts[name] or _fault(operators[name], getattr(ops, name), args)
    for name, fault in verdicts.items():
        setattr(model.ops, name, getattr(ops, name) if fault else operators[name])
        _report(name, fault)
    return verdicts


@torch.inference_mode()
def _fuse_layers(model: VoxCPM2, block_size: int) -> Verdicts:
    """Installs the fused layers that match their parts, which have already matched plain torch."""
    verdicts = {**_fuse_local_layers(model), **_fuse_lm_layers(model, block_size)}
    for name, fault in verdicts.items():
        _report(name, fault)
    return verdicts


def _fuse_local_layers(model: VoxCPM2) -> Verdicts:
    from voxcpm2_talker.kernels.cpu.local_layers import fuse_local

    dit = model.feat_decoder.estimator
    verdicts = {}
    networks = {
        "encoder_layers": (model.feat_encoder.encoder, range(1)),
        "dit_layers": (dit.decoder, dit.wanted),
    }
    for name, (network, wanted) in networks.items():
        network.fused = None
        if fused := fuse_local(network):
            tokens = tokens_for(network)
            args = tokens, wanted, network.first_qkv(tokens)
            verdicts[name] = _fault(fused, network.by_parts, args)
            network.fused = None if verdicts[name] else fused
    return verdicts


def _fuse_lm_layers(model: VoxCPM2, block_size: int) -> Verdicts:
    from voxcpm2_talker.kernels.cpu.lm_layers import fuse_lm

    verdicts = {}
    for name, lm in (("base_lm_layers", model.base_lm), ("residual_lm_layers", model.residual_lm)):
        lm.fused = None
        if fused := fuse_lm(lm):
            rows = DecodeRows(model, block_size)
            args = (rows.cache.data,)
            verdicts[name] = _fault(partial(rows.through, fused), partial(rows.by_parts, lm), args)
            lm.fused = None if verdicts[name] else fused
    return verdicts


def _report(name: str, fault: str | None) -> None:
    if fault:
        logger.warning("kernel %s is replaced by plain torch: %s", name, fault)


def _fault(kernel: Operator, plain: Operator, args: tuple[Any, ...]) -> str | None:
    want = _reference(plain, args)
    loosely = args[-1] is ops.TF32
    try:
        pairs = zip(_outcome(kernel, args), want, strict=True)
        matches = all(_is_close(got, expected, loosely) for got, expected in pairs)
    except Exception as error:  # the compilers, their launchers and CUDA share no base class
        _raise_device_fault(args[0].device)
        return f"{type(error).__name__}: {error}"
    return None if matches else "it differs from plain torch"


def _reference(plain: Operator, args: tuple[Any, ...]) -> list[Tensor]:
    """Returns plain torch's outputs. Uses the CPU if a library such as cuDNN fails on the GPU."""
    device = args[0].device
    try:
        with without_tf32():
            return _outcome(plain, args)
    except RuntimeError as error:
        _raise_device_fault(device)
        logger.warning("%s is checked against the CPU's plain torch: %s", plain.__name__, error)
    on_cpu = tuple(arg.cpu() if isinstance(arg, Tensor) else arg for arg in args)
    return [result.to(device) for result in _outcome(plain, on_cpu)]


def _raise_device_fault(device: torch.device) -> None:
    """Raises if the GPU has faulted, since every later call would fail too."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turns TF32 off. cuDNN uses it by default, and then errs by more than a kernel may."""
    libraries: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    before = [library.fp32_precision for library in libraries]
    try:
        for library in libraries:
            library.fp32_precision = "ieee"
        yield
    finally:
        for library, precision in zip(libraries, before, strict=True):
            library.fp32_precision = precision


def _outcome(operator: Operator, args: tuple[Any, ...]) -> list[Tensor]:
    """Returns the operator's results and its first argument, which it may have written to."""
    written = args[0].clone()
    results = operator(written, *args[1:])
    return [*(results if isinstance(results, tuple) else [results]), written.nan_to_num()]


def _is_close(got: Tensor, want: Tensor, loosely: bool) -> bool:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    error, size = ((t.float()).norm(dim=-1) for t in (got.float() - want, want))
    return bool((error <= (TF32_TOLERANCE if loosely else TOLERANCES[want.dtype]) * size).all())
