"""Chooses the product for a weight: one of our forms, or a library's where none fits."""

from torch import Tensor

from voxcpm2_talker.kernels.cpu.matmul.forms import Form
from voxcpm2_talker.kernels.cpu.matmul.product import PanelProduct, forms_for
from voxcpm2_talker.model.linear import Product
from voxcpm2_talker.model.packing import libraries
from voxcpm2_talker.model.packing.libraries import Method, Rows
from voxcpm2_talker.model.packing.precision import Precision

WIDER: dict[Precision, Precision] = {"int4": "int8", "bfloat16": "full"}


def method_of(form: Form) -> Method:
    def method(weight: Tensor, bias: Tensor | None) -> Product:
        return PanelProduct(form, weight, bias)

    method.__name__ = form.name
    return method


def methods_for(weight: Tensor, precision: Precision, rows: Rows) -> list[Method]:
    """Returns the methods to try, the best first. Arm has no form, so its libraries stay."""
    if precision in WIDER:  # where no form fits, the weight keeps more bits
        wider = methods_for(weight, WIDER[precision], rows)
        return [*map(method_of, forms_for(weight, precision)), *wider]
    theirs = libraries.methods_for(weight, precision, rows)
    if not theirs and rows != "many":  # so little work is best left to plain torch
        return []
    return [*map(method_of, forms_for(weight, precision)), *theirs]
