"""Runs the layers of the DiT or the local encoder, all but the last in one call."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.kernels.cpu import attention
from voxcpm2_talker.kernels.cpu.attention import Task, short_tasks
from voxcpm2_talker.kernels.cpu.jit import Array, array, kernel, routine, tensor
from voxcpm2_talker.kernels.cpu.layers import (
    Activations,
    FusedLayers,
    LayerWeights,
    Products,
    after_attention,
    before_attention,
    fusable,
)
from voxcpm2_talker.kernels.cpu.matmul.multiply import Scratch
from voxcpm2_talker.kernels.cpu.matmul.product import PanelProduct, forms_for
from voxcpm2_talker.kernels.cpu.records import read
from voxcpm2_talker.kernels.cpu.team import barrier, parallel
from voxcpm2_talker.model.linear import Linear, Product
from voxcpm2_talker.model.packing.libraries import is_small
from voxcpm2_talker.model.transformer import LocalTransformer


class Heads(NamedTuple):
    """Attention's arguments, with views of `qkv` and `attended` as [rows, tokens, heads, dim]."""

    qkv: Array
    attended: Array
    cos: Array
    sin: Array
    first: int
    workspace: Task


def fuse_local(network: LocalTransformer) -> "FusedLocalLayers | None":
    linears = (layer.linears() for layer, _ in network.steps)
    products = fusable(network, [[_product_of(linear) for linear in own] for own in linears])
    return FusedLocalLayers(network, products) if products else None


def _product_of(linear: Linear) -> Product | None:
    """Returns the linear's product. Packs a small weight too, since it gains in a fused layer."""
    if linear.packed is not None:
        return linear.packed
    forms = forms_for(linear.weight, "full") if is_small(linear.weight) else []
    return PanelProduct(forms[0], linear.weight.detach(), None) if forms else None


class FusedLocalLayers(FusedLayers):
    def __init__(self, network: LocalTransformer, products: Products) -> None:
        super().__init__(network, products)
        config = network.config
        self._rotation = attention.rotation(*network.rotation(), network.length, config.head_dim)
        self._query_width = config.heads * config.head_dim
        self._last_queries, self._last_keys = products[-1][0].split(self._query_width)

    def __call__(self, x: Tensor, wanted: range, first_qkv: Tensor) -> Tensor:
        """Does what `LocalTransformer.forward` does."""
        earlier, last = self._records.rows[:-1], self._records.rows[-1:]
        stream = array(x).copy()
        qkv = array(first_qkv).copy()
        if len(earlier):
            normed = self._run(earlier, stream, qkv, first=0)
            self._project_for_last_layer(normed, wanted, qkv)
        stream = np.ascontiguousarray(stream[:, wanted.start : wanted.stop])
        return tensor(self._run(last, stream, qkv, wanted.start))

    def _project_for_last_layer(self, normed: Array, wanted: range, qkv: Array) -> None:
        """Fills in every token's keys and values, but only the wanted tokens' queries."""
        queries = slice(wanted.start, wanted.stop)
        qkv[:, :, self._query_width :] = array(self._last_keys(tensor(normed)))
        qkv[:, queries, : self._query_width] = array(self._last_queries(tensor(normed[:, queries])))

    def _run(self, layers: Array, x: Array, qkv: Array, first: int) -> Array:
        """Updates `x`, and returns its norm. `qkv` is given for the first of these layers."""
        config = self._network.config
        threads = torch.get_num_threads()
        rows, count, _ = x.shape
        length = qkv.shape[1]
        dim = config.head_dim
        flat = self._activations(x.reshape(rows * count, -1), qkv.reshape(rows * length, -1))
        by_head = qkv.reshape(rows, length, -1, dim), flat.attended.reshape(rows, count, -1, dim)
        workspace = attention.tasks(threads, count * config.heads // config.kv_heads, length, dim)
        rest = flat, Heads(*by_head, *self._rotation, first, workspace), self._scratch()
        _layers(threads, (layers, self._records.first, *rest))
        return flat.normed.reshape(x.shape)


@kernel
def _layers(threads: int, args: tuple[object, ...]) -> None:
    parallel(threads, _steps, args)


@routine
def _steps(layers: Array, like: LayerWeights, a: Activations, h: Heads, s: Scratch) -> None:
    for index in range(len(layers)):
        w = read(layers[index], like)
        if index:
            barrier()
            before_attention(w, a, s)
        short_tasks(h.qkv, h.cos, h.sin, h.first, h.attended, h.workspace)
        after_attention(w, a, s)
