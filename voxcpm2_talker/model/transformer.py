"""The transformer that both LMs, the local encoder and the DiT are made of.

Attribute names follow the checkpoint's tensor names.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxcpm2_talker.model.config import RopeConfig, TransformerConfig

# (layer, queries, keys, values) -> outputs, each [..., heads, head_dim]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
LayerAttend = Callable[[Tensor, Tensor, Tensor], Tensor]
Rotation = tuple[Tensor, Tensor]


class FusedLinear(nn.Linear):
    """Several of the checkpoint's projections of one input, as one matrix product."""

    def __init__(self, inputs: int, **parts: int) -> None:
        super().__init__(inputs, sum(parts.values()), bias=False)
        self.parts = parts


class RMSNorm(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(config.hidden))
        self.eps = config.eps

    def forward(self, x: Tensor) -> Tensor:
        # The authors round to the model's dtype before they apply the weight.
        return F.rms_norm(x, x.shape[-1:], eps=self.eps) * self.weight


class Rope(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, rope: RopeConfig, head_dim: int, length: int, dtype: torch.dtype) -> None:
        super().__init__()
        with torch.device("cpu"):
            frequencies = 1.0 / rope.theta ** (torch.arange(0, head_dim, 2).float() / head_dim)
            stretched = torch.outer(torch.arange(length).float(), 1 / torch.tensor(rope.factors))
        angles = stretched * frequencies
        # The trained weights have only been heard with tables rounded to the model's dtype.
        cos, sin = ((t * rope.magnitude).to(dtype).float() for t in (angles.cos(), angles.sin()))
        self.register_buffer("cos", torch.cat([cos, cos], -1)[:, None], persistent=False)
        self.register_buffer("sin", torch.cat([-sin, sin], -1)[:, None], persistent=False)

    def forward(self, positions: Tensor | None) -> Rotation:
        if positions is None:
            return self.cos, self.sin
        return self.cos.index_select(0, positions), self.sin.index_select(0, positions)


def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    cos, sin = rotation
    wide = x.float()
    return (wide * cos + wide.roll(x.shape[-1] // 2, -1) * sin).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        q, kv = config.heads * config.head_dim, config.kv_heads * config.head_dim
        self.qkv_proj = FusedLinear(config.hidden, q_proj=q, k_proj=kv, v_proj=kv)
        self.o_proj = nn.Linear(q, config.hidden, bias=False)

    def forward(self, x: Tensor, rotation: Rotation | None, attend: LayerAttend) -> Tensor:
        heads, kv_heads = self.config.heads, self.config.kv_heads
        qkv = self.qkv_proj(x).unflatten(-1, (-1, self.config.head_dim))
        qk, v = qkv.split([heads + kv_heads, kv_heads], -2)
        if rotation is not None:
            qk = rotate(qk, rotation)
        q, k = qk.split([heads, kv_heads], -2)
        out: Tensor = self.o_proj(attend(q, k, v).flatten(-2))
        return out


class MLP(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.gate_up_proj = FusedLinear(config.hidden, gate_proj=config.ffn, up_proj=config.ffn)
        self.down_proj = nn.Linear(config.ffn, config.hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(x).chunk(2, -1)
        out: Tensor = self.down_proj(F.silu(gate) * up)
        return out


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.input_layernorm = RMSNorm(config)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = RMSNorm(config)
        self.mlp = MLP(config)
        depth = config.scale_depth
        self.scale = None if depth is None else depth / math.sqrt(config.layers)

    def forward(self, x: Tensor, rotation: Rotation | None, attend: LayerAttend) -> Tensor:
        x = self._add(x, self.self_attn(self.input_layernorm(x), rotation, attend))
        return self._add(x, self.mlp(self.post_attention_layernorm(x)))

    def _add(self, x: Tensor, update: Tensor) -> Tensor:
        return x + (update if self.scale is None else update * self.scale)


def attend_fully(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Every token of a short sequence sees every other. [rows, tokens, heads, head_dim]"""
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2)


class Transformer(nn.Module):
    def __init__(self, config: TransformerConfig, length: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.norm = RMSNorm(config)
        self.rope = Rope(config.rope, config.head_dim, length, dtype) if config.rope else None

    def forward(
        self, x: Tensor, positions: Tensor | None = None, attend: Attend = attend_fully
    ) -> Tensor:
        """Takes [tokens, hidden] with positions, or whole sequences [rows, length, hidden]."""
        rotation = None if self.rope is None else self.rope(positions)
        for index, layer in enumerate(self.layers):
            x = layer(x, rotation, partial(attend, index))
        out: Tensor = self.norm(x)
        return out
