"""Builds a device's packer, with our own matrix products where Numba is available."""

import logging

import torch

from voxcpm2_talker.model.packing.packer import Packer
from voxcpm2_talker.presets import Quantization

logger = logging.getLogger(__name__)


def packer_for(device: torch.device, quantization: Quantization | None) -> Packer:
    if device.type != "cpu":
        return Packer(quantization)
    try:
        from voxcpm2_talker.kernels.cpu.matmul.methods import methods_for
    except ImportError as error:  # Numba is missing, or does not suit this NumPy
        logger.warning("torch's libraries make all matrix products: %s", error)
        return Packer(quantization)
    return Packer(quantization, methods_for)
