"""The kernels as torch operators, so that profilers, fake tensors and recorders see them."""

from collections.abc import Callable
from typing import Any

import torch

from voxcpm2_talker.kernels.cuda import attention, dit_products, paged, pointwise, vae, vae_products
from voxcpm2_talker.model import ops


def _operator(kernel: Callable[..., Any], *written: str) -> Callable[..., Any]:
    name = f"voxcpm2_talker::{kernel.__name__}"
    operator = torch.library.custom_op(name, kernel, mutates_args=written)
    operator.register_fake(getattr(ops, kernel.__name__))
    return operator


OPERATORS = {
    "add_norm": _operator(pointwise.add_norm),
    "gate": _operator(pointwise.gate),
    "solver_step": _operator(pointwise.solver_step, "history"),
    "norm_product": _operator(dit_products.norm_product),
    "norm_gate": _operator(dit_products.norm_gate),
    "add_product": _operator(dit_products.add_product),
    "attend_short": _operator(attention.attend_short),
    "store": _operator(attention.store, "cache"),
    "attend_paged": _operator(paged.attend_paged),
    "snake": _operator(vae.snake),
    "depthwise": _operator(vae.depthwise),
    "spread": _operator(vae.spread, "kept"),
    "mix": _operator(vae_products.mix),
    "upsample": _operator(vae_products.upsample),
}
