"""A whole layer of the DiT or the local encoder in one call.

The weights push the interpreter out of the caches, so that each call from Python costs some 100 µs,
and these layers would make 600 in a step. The arithmetic is that of the separate kernels.
"""

from itertools import chain
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.kernels.cpu import attention
from voxcpm2_talker.kernels.cpu.attention import Task, short_tasks
from voxcpm2_talker.kernels.cpu.jit import Array, array, inline, kernel, routine, tensor
from voxcpm2_talker.kernels.cpu.multiply import (
    GATED,
    NORMED,
    PLAIN,
    Ending,
    Scratch,
    Weights,
    share,
)
from voxcpm2_talker.kernels.cpu.product import PanelProduct, forms_for, scratches
from voxcpm2_talker.kernels.cpu.team import barrier, together
from voxcpm2_talker.kernels.cpu.vectors import LANES
from voxcpm2_talker.model.libraries import is_small
from voxcpm2_talker.model.linear import Linear
from voxcpm2_talker.model.transformer import Layer, LocalTransformer, RMSNorm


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
    """One row for each token that asks, but for `source` and `qkv`, which have all tokens."""

    source: Array
    qkv: Array
    attended: Array
    gated: Array
    x: Array  # both are updated in place
    normed: Array


class Heads(NamedTuple):
    """What attention needs: `qkv` and `attended` once more, as [rows, tokens, heads, dim]."""

    qkv: Array
    attended: Array
    cos: Array
    sin: Array
    first: int
    room: Task


def fuse(network: LocalTransformer) -> "FusedLayers | None":
    """None unless all its products can be ours, in one form."""
    products = [[_product_of(linear) for linear in layer.linears()] for layer, _ in network.steps]
    forms = {product.form if product else None for product in chain(*products)}
    if len(forms) > 1 or None in forms or network.config.head_dim % (2 * LANES):
        return None
    return FusedLayers(network, cast(list[list[PanelProduct]], products))


def _product_of(linear: Linear) -> PanelProduct | None:
    """A weight that is too small to gain from panels by itself gains in a whole layer."""
    if linear.packed is not None:
        return linear.packed if isinstance(linear.packed, PanelProduct) else None
    forms = forms_for(linear.weight, linear.weight.dtype) if is_small(linear.weight) else []
    return PanelProduct(forms[0], linear.weight.detach(), None) if forms else None


class FusedLayers:
    def __init__(self, network: LocalTransformer, products: list[list[PanelProduct]]) -> None:
        self._config, self._form = network.config, products[0][0].form
        self._first_norm = network.first_norm
        self._layers = [
            _weights_of(*step, own) for step, own in zip(network.steps, products, strict=True)
        ]
        self._rotation = attention.rotation(
            *network.rotation(), network.length, network.config.head_dim
        )

    def __call__(self, x: Tensor, wanted: range) -> Tensor:
        *earlier, last = self._layers
        stream, source = array(x).copy(), array(self._first_norm(x))
        self._run(earlier, source, stream, source, 0)
        stream = np.ascontiguousarray(stream[:, wanted.start : wanted.stop])
        out = np.empty_like(stream)
        self._run([last], source, stream, out, wanted.start)
        return tensor(out)

    def _run(
        self, layers: list[LayerWeights], source: Array, x: Array, normed: Array, first: int
    ) -> None:
        c, threads = self._config, torch.get_num_threads()
        (rows, count, _), length = x.shape, source.shape[1]
        qkv = np.empty((rows, length, c.heads + 2 * c.kv_heads, c.head_dim), x.dtype)
        attended = np.empty((rows, count, c.heads, c.head_dim), x.dtype)
        gated = np.empty((rows, count, c.ffn), x.dtype)
        parts = source, qkv, attended, gated, x, normed
        flat = Activations(*(part.reshape(rows * part.shape[1], -1) for part in parts))
        room = attention.tasks(threads, count * c.heads // c.kv_heads, length, c.head_dim)
        heads = Heads(qkv, attended, *self._rotation, first, room)
        widest = max(c.hidden, c.ffn, c.heads * c.head_dim)
        scratch = scratches.at_least(self._form, threads, widest)
        for layer in layers:
            _layer(threads, (layer, flat, heads, scratch))


def _weights_of(layer: Layer, next_norm: RMSNorm, products: list[PanelProduct]) -> LayerWeights:
    qkv, out, gate_up, down = (product.weights for product in products)
    between, after = array(layer.post_attention_layernorm.weight), array(next_norm.weight)
    return LayerWeights(qkv, out, gate_up, down, between, after, layer.scale, layer.config.eps)


@kernel
def _layer(threads: int, args: tuple[object, ...]) -> None:
    together(threads, _steps, args)


@routine
def _steps(w: LayerWeights, a: Activations, h: Heads, s: Scratch) -> None:
    share(a.source, w.qkv, s, _ending(PLAIN, a.qkv, w.after, w, a))
    barrier()
    short_tasks(h.qkv, h.cos, h.sin, h.first, h.attended, h.room)
    barrier()
    share(a.attended, w.attention_out, s, _ending(NORMED, a.x, w.between, w, a))
    barrier()
    share(a.normed, w.gate_up, s, _ending(GATED, a.gated, w.after, w, a))
    barrier()
    share(a.gated, w.down, s, _ending(NORMED, a.x, w.after, w, a))


@inline
def _ending(kind: int, out: Array, norm: Array, w: LayerWeights, a: Activations) -> Ending:
    return Ending(kind, out, a.x, w.scale, norm, w.eps, a.normed)
