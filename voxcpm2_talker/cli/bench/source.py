"""Finds the weights to measure: those named, those downloaded, or random ones of full size."""

import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from voxcpm2_talker.inputs.checkpoint import (
    DEFAULT_MODEL,
    DEMO_FOLDER,
    find_checkpoint,
    find_downloaded,
    load_checkpoint,
)
from voxcpm2_talker.model.assembly import VAE, Fill
from voxcpm2_talker.model.config import DTYPES
from voxcpm2_talker.model.convolutions import TAPS
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.model.weights import StoredWeights
from voxcpm2_talker.presets import Quantization

FULL_SIZE = Path(__file__).with_name("full_size")
RANDOM = "random weights of full size"
RANDOM_NOTE = (
    f"No model was named and {DEFAULT_MODEL} is not downloaded, so this run uses {RANDOM}, "
    "built in memory. They cost the same work as the real ones, and make only noise."
)


@dataclass(frozen=True)
class Source:
    name: str  # never a whole path, since reports get shared
    folder: Path

    @classmethod
    def find(cls, model: str | None) -> "Source":
        if model:
            return cls(Path(model).resolve().name, find_checkpoint(model))
        folder = find_downloaded(DEFAULT_MODEL)
        return cls(DEFAULT_MODEL, folder) if folder else cls(RANDOM, FULL_SIZE)

    @property
    def is_random(self) -> bool:
        return self.name == RANDOM

    @property
    def tokenizer_folder(self) -> Path:
        """Returns the tokenizer's folder. The demo's, like the real one, has a token per word."""
        return DEMO_FOLDER if self.is_random else self.folder

    def load(
        self, device: torch.device, dtype: str | None, quantization: Quantization | None
    ) -> VoxCPM2:
        weights = _random_weights if self.is_random else StoredWeights
        chosen = DTYPES[dtype] if dtype else None
        return load_checkpoint(self.folder, device, chosen, quantization, weights)


def _random_weights(folder: Path, model: VoxCPM2) -> Fill:
    return _fill


def _fill(name: str, weight: Tensor) -> None:
    """Fills a weight so that signals keep their size and the stop head never fires."""
    if name.endswith(("norm.weight", "alpha", "scale_embed.weight")):
        weight.fill_(1)
    elif name.endswith(("bias", "bias_embed.weight", "stop_head.weight")):
        weight.zero_()
    else:
        inputs = TAPS if len(weight) == TAPS else weight.shape[-1]
        bound = math.sqrt((1 if name.startswith(VAE) else 3) / inputs)
        random = torch.Generator(weight.device).manual_seed(zlib.crc32(name.encode()))
        weight.uniform_(-bound, bound, generator=random)
