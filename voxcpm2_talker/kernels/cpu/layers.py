"""Shared parts of the kernels that run whole transformer layers in one call.

The weights push the interpreter out of the caches, so that each call from Python costs 30 to
100 µs, and a step would make 800 of them. The arithmetic is that of the separate kernels.
"""

from itertools import chain
from typing import NamedTuple, cast

import numpy as np
import torch

from voxcpm2_talker.kernels.cpu.jit import Array, array, inline, routine
from voxcpm2_talker.kernels.cpu.matmul.multiply import (
    GATED,
    NORMED,
    PLAIN,
    Epilogue,
    Scratch,
    Weights,
    share,
)
from voxcpm2_talker.kernels.cpu.matmul.product import PanelProduct, scratches
from voxcpm2_talker.kernels.cpu.records import records_of
from voxcpm2_talker.kernels.cpu.team import barrier
from voxcpm2_talker.kernels.cpu.vectors import LANES
from voxcpm2_talker.model.transformer import Layer, RMSNorm, Transformer

Products = list[list[PanelProduct]]  # for each layer, in the order of `Layer.linears`


class LayerWeights(NamedTuple):
    qkv: Weights
    attention_out: Weights
    gate_up: Weights
    down: Weights
    between: Array  # the two norms' weights
    after: Array
    scale: float
    eps: float


class Activations(NamedTuple):
    """A layer's activations, with one row for each query token. `qkv` has all tokens."""

    qkv: Array
    attended: Array
    gated: Array
    x: Array  # both are updated in place
    normed: Array


def fusable(network: Transformer, products: list[list[object]]) -> Products | None:
    """Returns the products if all are ours and read one layout, so that a kernel can run them."""
    layouts = {p.form.layout if isinstance(p, PanelProduct) else None for p in chain(*products)}
    if len(layouts) > 1 or None in layouts or network.config.head_dim % (2 * LANES):
        return None
    return cast(Products, products)


class FusedLayers:
    """A transformer's weights and activation buffers, as the kernels take them."""

    def __init__(self, network: Transformer, products: Products) -> None:
        self._network = network
        self._form = products[0][0].form
        self._layers = [
            _weights_of(*step, own) for step, own in zip(network.steps, products, strict=True)
        ]
        self._records = records_of(self._layers)

    def _activations(self, x: Array, qkv: Array) -> Activations:
        """Allocates the other activations.

        `x` and `qkv` are [tokens, width], and are written to.
        """
        config = self._network.config
        attended = np.empty((len(x), config.heads * config.head_dim), x.dtype)
        gated = np.empty((len(x), config.ffn), x.dtype)
        return Activations(qkv, attended, gated, x, np.empty_like(x))

    def _scratch(self) -> Scratch:
        config = self._network.config
        widest = max(config.hidden, config.ffn, config.heads * config.head_dim)
        return scratches.at_least(self._form, torch.get_num_threads(), widest)


def _weights_of(layer: Layer, next_norm: RMSNorm, products: list[PanelProduct]) -> LayerWeights:
    qkv, out, gate_up, down = (product.weights for product in products)
    between = array(layer.post_attention_layernorm.weight)
    after = array(next_norm.weight)
    return LayerWeights(qkv, out, gate_up, down, between, after, layer.scale, layer.config.eps)


@routine
def before_attention(w: LayerWeights, a: Activations, s: Scratch) -> None:
    share(a.normed, w.qkv, s, _epilogue(PLAIN, a.qkv, w.after, w, a))
    barrier()


@routine
def after_attention(w: LayerWeights, a: Activations, s: Scratch) -> None:
    barrier()
    share(a.attended, w.attention_out, s, _epilogue(NORMED, a.x, w.between, w, a))
    barrier()
    share(a.normed, w.gate_up, s, _epilogue(GATED, a.gated, w.after, w, a))
    barrier()
    share(a.gated, w.down, s, _epilogue(NORMED, a.x, w.after, w, a))


@inline
def _epilogue(kind: int, out: Array, norm: Array, w: LayerWeights, a: Activations) -> Epilogue:
    return Epilogue(kind, out, a.x, w.scale, norm, w.eps, a.normed)
