"""Makes room in a model for LoRA adapters that are loaded while it serves."""

import math

import torch
from torch import Tensor, nn

from voxcpm2_talker.model.lora import Adapter, Factors
from voxcpm2_talker.model.lora_files import DEFAULTS, projections_of, targets_of
from voxcpm2_talker.model.voxcpm2 import VoxCPM2


def add_adapter_slots(model: VoxCPM2, count: int, max_rank: int) -> None:
    """Adds empty slots. Call it before the KV cache is sized, since a GPU's take memory at once."""
    model.adapters.add_slots(count)
    if model.device.type == "cuda":
        model.adapters.fix_storage(largest_adapter(model, max_rank))
    model.feat_decoder.embed_times(model.adapters)


def largest_adapter(model: nn.Module, rank: int) -> Adapter:
    """Returns an adapter of this rank on every layer that one may change.

    Its factors are small and random, so that a check of the graphs sees whether they are applied.
    """
    names = [path.rpartition(".")[2] for path in projections_of(model)]
    settings = {key: names if isinstance(usual, list) else True for key, usual in DEFAULTS.items()}
    random = torch.Generator().manual_seed(0)

    def normal(rows: int, columns: int) -> Tensor:
        return torch.randn(rows, columns, generator=random) * 0.4 / math.sqrt(columns)

    return [
        Factors(
            to.linear,
            to.first_output,
            down=normal(rank, to.linear.in_features),
            up=normal(to.outputs, rank),
        )
        for to in targets_of(model, settings).values()
    ]
