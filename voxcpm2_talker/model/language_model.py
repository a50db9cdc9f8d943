"""A causal transformer over the KV cache: the base LM, and the residual LM."""

from collections.abc import Callable

from torch import Tensor

from voxcpm2_talker.model.config import ModelConfig, TransformerConfig
from voxcpm2_talker.model.kv_cache import PagedAttention
from voxcpm2_talker.model.lora import PLAIN, LoraBatch
from voxcpm2_talker.model.ops import Ops
from voxcpm2_talker.model.transformer import Attend, Transformer


class LanguageModel(Transformer):
    # A kernel that stands in for `forward` where all rows decode, and none has an adapter.
    fused: Callable[[Tensor, PagedAttention], Tensor] | None = None

    def __init__(
        self, config: TransformerConfig, model: ModelConfig, ops: Ops, first_cache_layer: int
    ) -> None:
        super().__init__(config, model.max_positions, model.dtype, ops)
        self.first_cache_layer = first_cache_layer  # both LMs share one cache

    def forward(
        self, x: Tensor, positions: Tensor, attend: Attend, lora: LoraBatch = PLAIN
    ) -> Tensor:
        """Maps [tokens, hidden] to the last layer's normed output, of the same shape."""
        if self.fused and lora.numbers is None and isinstance(attend, PagedAttention):
            return self.fused(x, attend)
        rotation = self.rotation(positions)
        normed = self.first_norm(x)
        for index, (layer, next_norm) in enumerate(self.steps, self.first_cache_layer):
            x, normed = layer(x, attend(index, layer.qkv(normed, lora), rotation), next_norm, lora)
        return normed
