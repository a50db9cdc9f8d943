"""Runs a local transformer in five launches a layer, for few tokens and no adapter.

The ordinary path takes eight. This one reads the plain weights, so none may be packed.
"""

import torch
from torch import Tensor, nn

from voxcpm2_talker.model.transformer import Layer, LocalTransformer, Rotation


def run_fused(network: LocalTransformer, head: nn.Linear, x: Tensor, wanted: range) -> Tensor:
    """Returns `head(network(x, wanted))`."""
    for layer in network.layers:
        assert isinstance(layer, Layer)
        queries = wanted if layer is network.layers[-1] else range(network.length)
        x = _mlp(layer, _attention(layer, x, network.rotation(), queries))
    norm = network.norm.weight, network.config.eps
    return network.ops.norm_product(x, *norm, head.weight, head.bias)


def _attention(layer: Layer, x: Tensor, rotation: Rotation, queries: range) -> Tensor:
    ops, config, attention = layer.ops, layer.config, layer.self_attn
    norm = layer.input_layernorm.weight, config.eps
    window = queries.start, len(queries)
    qkv = ops.norm_product(x, *norm, attention.qkv_proj.weight, None)
    heads = torch.unflatten(qkv, -1, (-1, config.head_dim))
    attended = ops.attend_short(heads, *rotation, config.kv_heads, *window).flatten(-2)
    return ops.add_product(x.narrow(1, *window), attended, attention.o_proj.weight, layer.scale)


def _mlp(layer: Layer, x: Tensor) -> Tensor:
    norm = layer.post_attention_layernorm.weight, layer.config.eps
    gated = layer.ops.norm_gate(x, *norm, layer.mlp.gate_up_proj.weight)
    return layer.ops.add_product(x, gated, layer.mlp.down_proj.weight, layer.scale)
