"""The transformer that both LMs, the local encoder and the DiT are made of.

Attribute names follow the checkpoint's tensor names.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from voxcpm2_talker.model.config import RopeConfig, TransformerConfig
from voxcpm2_talker.model.linear import FusedLinear, LayerLinear, Linear
from voxcpm2_talker.model.lora import PLAIN, LoraBatch
from voxcpm2_talker.model.ops import Ops

Rotation = tuple[Tensor | None, Tensor | None]  # cosines and sines, where there is RoPE
Attend = Callable[[int, Tensor, Rotation], Tensor]  # (layer, qkv, _) -> [..., heads, head_dim]


class RMSNorm(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(config.hidden))


class Rope(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, rope: RopeConfig, head_dim: int, length: int, dtype: torch.dtype) -> None:
        super().__init__()
        with torch.device("cpu"):
            frequencies = 1.0 / rope.theta ** (torch.arange(0, head_dim, 2).float() / head_dim)
            stretched = torch.outer(torch.arange(length).float(), 1 / torch.tensor(rope.factors))
        angles = stretched * frequencies
        # The authors' model only ever runs with these tables rounded to its dtype.
        cos, sin = ((t * rope.magnitude).to(dtype).float() for t in (angles.cos(), angles.sin()))
        self.register_buffer("cos", torch.cat([cos, cos], -1)[:, None], persistent=False)
        self.register_buffer("sin", torch.cat([-sin, sin], -1)[:, None], persistent=False)

    def forward(self, positions: Tensor | None) -> Rotation:
        if positions is None:
            return self.cos, self.sin
        return self.cos.index_select(0, positions), self.sin.index_select(0, positions)


class Attention(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        q = config.heads * config.head_dim
        kv = config.kv_heads * config.head_dim
        self.qkv_proj = FusedLinear(config.hidden, q_proj=q, k_proj=kv, v_proj=kv)
        self.o_proj = LayerLinear(q, config.hidden)


class MLP(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.gate_up_proj = FusedLinear(config.hidden, gate_proj=config.ffn, up_proj=config.ffn)
        self.down_proj = LayerLinear(config.ffn, config.hidden)


class Layer(nn.Module):
    """A transformer layer. Also returns the next layer's norm, so that one kernel can make both."""

    def __init__(self, config: TransformerConfig, ops: Ops) -> None:
        super().__init__()
        self.config = config
        self.ops = ops
        self.input_layernorm = RMSNorm(config)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = RMSNorm(config)
        self.mlp = MLP(config)
        depth = config.scale_depth
        self.scale = 1.0 if depth is None else depth / math.sqrt(config.layers)

    def linears(self) -> tuple[Linear, ...]:
        attention = self.self_attn
        mlp = self.mlp
        return attention.qkv_proj, attention.o_proj, mlp.gate_up_proj, mlp.down_proj

    def qkv(self, normed: Tensor, lora: LoraBatch) -> Tensor:
        qkv = lora(self.self_attn.qkv_proj, normed)
        return torch.unflatten(qkv, -1, (-1, self.config.head_dim))

    def forward(
        self, x: Tensor, attended: Tensor, next_norm: RMSNorm, lora: LoraBatch
    ) -> tuple[Tensor, Tensor]:
        attention = self.self_attn.o_proj
        between = self.post_attention_layernorm
        x, normed = self._add(x, attention, attended.flatten(-2), between, lora)
        return self._add(x, self.mlp.down_proj, self._gate(normed, lora), next_norm, lora)

    def _gate(self, normed: Tensor, lora: LoraBatch) -> Tensor:
        if product := lora.fusing(self.mlp.gate_up_proj):
            return product.gate(normed)
        return self.ops.gate(lora(self.mlp.gate_up_proj, normed))

    def _add(
        self, x: Tensor, linear: Linear, inputs: Tensor, then: RMSNorm, lora: LoraBatch
    ) -> tuple[Tensor, Tensor]:
        rest = self.scale, then.weight, self.config.eps
        if product := lora.fusing(linear):
            return product.add_norm(inputs, x, *rest)
        return self.ops.add_norm(x, lora(linear, inputs), *rest)


class Transformer(nn.Module):
    def __init__(
        self, config: TransformerConfig, length: int, dtype: torch.dtype, ops: Ops
    ) -> None:
        super().__init__()
        self.config = config
        self.length = length
        self.ops = ops
        layers = [Layer(config, ops) for _ in range(config.layers)]
        self.layers = nn.ModuleList(layers)
        self.norm = RMSNorm(config)
        self.rope = Rope(config.rope, config.head_dim, length, dtype) if config.rope else None
        norms = [layer.input_layernorm for layer in layers]
        self.steps = list(zip(layers, [*norms[1:], self.norm], strict=True))

    def rotation(self, positions: Tensor | None = None) -> Rotation:
        return (None, None) if self.rope is None else self.rope(positions)

    def first_norm(self, x: Tensor) -> Tensor:
        """Applies the first layer's norm, as `add_norm` of nothing: one kernel, and not several."""
        weight = self.steps[0][0].input_layernorm.weight
        return self.ops.add_norm(x, x, 0.0, weight, self.config.eps)[1]


class LocalTransformer(Transformer):
    """A transformer for short sequences, in which every token attends to every other."""

    # A kernel that stands in for `forward` where no row has an adapter.
    fused: Callable[[Tensor, range, Tensor], Tensor] | None = None

    @property
    def first_qkv_width(self) -> int:
        return self.steps[0][0].self_attn.qkv_proj.out_features

    def first_qkv(self, x: Tensor, lora: LoraBatch = PLAIN) -> Tensor:
        """Returns the first layer's queries, keys and values. A token's depend on no other."""
        return lora(self.steps[0][0].self_attn.qkv_proj, self.first_norm(x))

    def forward(
        self, x: Tensor, wanted: range, lora: LoraBatch = PLAIN, first_qkv: Tensor | None = None
    ) -> Tensor:
        """Returns the outputs at the `wanted` tokens of [rows, length, hidden].

        The last layer computes no others.
        """
        qkv = self.first_qkv(x, lora) if first_qkv is None else first_qkv
        if self.fused and lora.numbers is None:
            return self.fused(x, wanted, qkv)
        return self.by_parts(x, wanted, qkv, lora)

    def by_parts(self, x: Tensor, wanted: range, qkv: Tensor, lora: LoraBatch = PLAIN) -> Tensor:
        """Runs the layers one operator at a time. `qkv` is the first layer's."""
        rotation = self.rotation()
        qkv = torch.unflatten(qkv, -1, (-1, self.config.head_dim))
        for (layer, next_norm), (following, _) in pairwise(self.steps):
            attended = self.ops.attend_short(qkv, *rotation, self.config.kv_heads, 0, self.length)
            x, normed = layer(x, attended, next_norm, lora)
            qkv = following.qkv(normed, lora)
        last = self.steps[-1][0]
        window = wanted.start, len(wanted)
        attended = self.ops.attend_short(qkv, *rotation, self.config.kv_heads, *window)
        out: Tensor = last(x.narrow(1, *window), attended, self.norm, lora)[1]
        return out
