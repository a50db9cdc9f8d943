"""Counts the bytes that a decode step reads and the arithmetic that it does, by precision."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch

from voxcpm2_talker.model.config import ModelConfig, TransformerConfig
from voxcpm2_talker.model.flow import CONDITION_TOKENS
from voxcpm2_talker.model.packing.rounding import GROUP
from voxcpm2_talker.presets import Quantization
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings

Arithmetic = Literal["float32", "bfloat16", "int8"]

WEIGHT_BYTES = {"float32": 4, "bfloat16": 2, "int8": 1, "int4": 1 / 2 + 2 / GROUP}


class Part(NamedTuple):
    weight_bytes: float  # read once for the whole batch
    operations: float  # for each stream
    arithmetic: Arithmetic


@dataclass(frozen=True)
class Workload:
    config: ModelConfig
    quantization: Quantization | None = None
    solver: SolverSettings = DEFAULT_SOLVER

    def parts(self) -> Iterator[Part]:
        """Yields the large matrix products, less what the first and last layers can skip."""
        config = self.config
        patch = config.patch_size
        own: Arithmetic = "float32" if config.dtype == torch.float32 else "bfloat16"
        arithmetic: Arithmetic = "int8" if self.quantization else own
        for lm in (config.base_lm, config.residual_lm):
            weights, operations = _transformer(lm, tokens=1, changing=1, wanted=1)
            yield Part(weights * WEIGHT_BYTES[self.quantization or own], operations, arithmetic)
        local = [_transformer(config.encoder, tokens=1 + patch, changing=1 + patch, wanted=1)]
        tokens = CONDITION_TOKENS + 1 + 2 * patch
        for branches in self.solver.branches:
            local.append(_transformer(config.dit, branches * tokens, 1 + patch, branches * patch))
        for weights, operations in local:
            yield Part(weights * WEIGHT_BYTES[arithmetic], operations, arithmetic)
        yield from self._decoder()

    def _decoder(self) -> Iterator[Part]:
        vae = self.config.vae
        frames = self.config.patch_size
        arithmetic: Arithmetic = "bfloat16" if self.quantization == "int4" else "float32"
        for index, rate in enumerate(vae.decoder_rates):
            width = vae.decoder_dim >> (index + 1)
            upsample = 4 * rate * width**2
            units = 3 * width**2
            weight_bytes = WEIGHT_BYTES[arithmetic] * (upsample + units)
            yield Part(weight_bytes, 2 * frames * (upsample + rate * units), arithmetic)
            frames *= rate


def _transformer(
    config: TransformerConfig, tokens: int, changing: int, wanted: int
) -> tuple[int, int]:
    """Returns a transformer's numbers of weights and of operations.

    The first layer projects only the `changing` tokens. The last gives the tokens that are not
    `wanted` only keys and values.
    """
    queries = config.hidden * config.heads * config.head_dim
    keys_and_values = config.hidden * 2 * config.kv_heads * config.head_dim
    rest = queries + 3 * config.hidden * config.ffn
    weights = config.layers * (queries + keys_and_values + rest)
    skipped = (queries + keys_and_values) * (tokens - changing)
    skipped += (rest + queries * (config.layers > 1)) * (tokens - wanted)
    return weights, 2 * (weights * tokens - skipped)
