"""Whose product takes a weight: one of our forms, or a library where none fits."""

import torch
from torch import Tensor

from voxcpm2_talker.kernels.cpu.forms import Form
from voxcpm2_talker.kernels.cpu.product import PanelProduct, forms_for
from voxcpm2_talker.model import libraries
from voxcpm2_talker.model.libraries import Method, Rows
from voxcpm2_talker.model.linear import Product


def method_of(form: Form) -> Method:
    def method(weight: Tensor, bias: Tensor | None) -> Product:
        return PanelProduct(form, weight, bias)

    method.__name__ = form.name
    return method


def methods_for(weight: Tensor, int8: bool, rows: Rows) -> list[Method]:
    """The best first. Arm has no form, so its libraries stay."""
    theirs = libraries.methods_for(weight, int8, rows)
    if not theirs and rows != "many":  # so little work is best left to plain torch
        return []
    stored = torch.uint8 if int8 else weight.dtype
    return [*map(method_of, forms_for(weight, stored)), *theirs]
