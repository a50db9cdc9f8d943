"""Puts weights into a model one layer at a time, so that memory never holds two copies."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn

from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.model.linear import Linear
from voxcpm2_talker.model.lora import Adapter, Adapters
from voxcpm2_talker.model.packing.libraries import Rows
from voxcpm2_talker.model.packing.packer import Packer
from voxcpm2_talker.model.packing.precision import LMS, precision_of
from voxcpm2_talker.model.voxcpm2 import VoxCPM2

VAE = "audio_vae."
WIDE_VAE = 512  # from this decoder width on, even the VAE's smallest products have many rows
MAX_FREED_BYTES = 8 << 20  # handing memory back takes longer than loading a small layer

Fill = Callable[[str, Tensor], None]  # writes the parameter of that name into the tensor
Progress = Callable[[list[str]], Iterable[str]]


def empty_model(config: ModelConfig) -> VoxCPM2:
    with torch.device("meta"):
        return VoxCPM2(config)


def assemble(
    model: VoxCPM2,
    fill: Fill,
    device: torch.device,
    packer: Packer,
    progress: Progress,
    adapters: Mapping[str, Adapter],
) -> VoxCPM2:
    """Fills an empty model's parameters, packs them on a CPU, and adds the adapters."""
    owners = {name.rpartition(".")[0] for name, _ in model.named_parameters()}
    freed = 0
    for path in progress(sorted(owners)):
        module = model.get_submodule(path)
        dtype = torch.float32 if path.startswith(VAE) else model.config.dtype
        for name, empty in list(module.named_parameters(recurse=False)):
            # `empty_like` on the meta device would import SymPy.
            weight = torch.empty(empty.shape, dtype=dtype, device=device)
            fill(f"{path}.{name}", weight)
            setattr(module, name, nn.Parameter(weight, requires_grad=False))
        if isinstance(module, Linear) and device.type == "cpu":
            freed += module.weight.nbytes
            precision = precision_of(path, module, packer.quantization)
            packer.pack(module, precision, _rows_of(path, model.config))
        if freed > MAX_FREED_BYTES:
            return_freed_memory()
            freed = 0
    model.packer = packer
    model.adapters = Adapters(adapters, device, model.config.dtype)
    model.to(device).feat_decoder.embed_times(model.adapters)
    return_freed_memory()
    return model


def _rows_of(path: str, config: ModelConfig) -> Rows:
    if path.startswith(VAE) and config.vae.decoder_dim >= WIDE_VAE:
        return "many"
    return "one" if path.startswith(LMS) else "some"


def return_freed_memory() -> None:
    """Hands freed memory back to the system. glibc would keep a gigabyte of it after loading."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
