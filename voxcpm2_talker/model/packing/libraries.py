"""The matrix products of torch's own CPU libraries, each with a weight in its own layout."""

import platform
import warnings
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from voxcpm2_talker.model.linear import Product
from voxcpm2_talker.model.packing.precision import Precision
from voxcpm2_talker.model.packing.rounding import normalise, quantise

Method = Callable[[Tensor, Tensor | None], Product]  # from a weight and a bias
Rows = Literal["one", "some", "many"]  # how many rows one stream gives a product

USUAL_ROWS = 22  # the DiT's rows for one stream, as a hint to oneDNN
SMALL_WEIGHT = 1 << 18  # in float32, below this the call costs more than the layout saves
ZERO_POINT, STEP = 128, 1 / 127  # inputs from -1 to 1, as bytes


def onednn(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


def fbgemm(weight: Tensor, bias: Tensor | None) -> Product:
    """Packs 16-bit weights for float32 arithmetic. float16 holds any bfloat16 from 2^-17 up."""
    wide = None if bias is None else bias.float()
    packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), wide)
    return lambda x: torch.ops.quantized.linear_dynamic_fp16(x.float(), packed).to(x.dtype)


def onednn_int8(weight: Tensor, bias: Tensor | None) -> Product:
    levels, scales, factors = quantise(weight, _top_level(), normalise)
    packed = torch.ops.onednn.qlinear_prepack(levels, [USUAL_ROWS, weight.shape[1]])
    weights = packed, scales, torch.zeros_like(scales, dtype=torch.int64)
    dtype = weight.dtype if torch.cpu._is_avx512_bf16_supported() else torch.float32
    output: tuple[object, ...] = None, 1.0, 0, dtype, "none", [], ""
    middle = torch.tensor(ZERO_POINT + 0.5)  # the half turns truncation into rounding

    def multiply(x: Tensor) -> Tensor:
        rounded = torch.add(middle, x, alpha=1 / STEP, out=x).to(torch.uint8)
        out: Tensor = torch.ops.onednn.qlinear_pointwise(
            rounded, STEP, ZERO_POINT, *weights, *output
        )
        return out

    return _row_by_row(multiply, factors)


def fbgemm_int8(weight: Tensor, bias: Tensor | None) -> Product:
    levels, scales, factors = quantise(weight, _top_level(), normalise)
    zeros = torch.zeros_like(scales, dtype=torch.int64)
    with warnings.catch_warnings(action="ignore"):  # deprecated; without it, oneDNN takes over
        quantised = torch._make_per_channel_quantized_tensor(levels, scales.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(quantised, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return _row_by_row(lambda x: multiply(x, STEP, ZERO_POINT, packed), factors)


def weight_only_int8(weight: Tensor, bias: Tensor | None) -> Product:
    """Multiplies floats by int8 weights, in a kernel that torch has on every CPU.

    Its builds for Arm Macs have neither oneDNN's nor fbgemm's int8.
    """
    levels, scales, factors = quantise(weight, 127, normalise)

    def multiply(x: Tensor) -> Tensor:
        out: Tensor = torch.ops.aten._weight_int8pack_mm(x.flatten(0, -2), levels, scales)
        return out.view(*x.shape[:-1], -1)

    return _row_by_row(multiply, factors)


def _top_level() -> int:
    """Returns the largest weight level.

    Without VNNI, pairs of products are summed in 16 bits, so the weights give up one bit.
    """
    return 127 if torch.cpu._is_vnni_supported() else 63


def _row_by_row(multiply: Product, factors: Tensor) -> Product:
    """Wraps a product so that each row has its own scale.

    The libraries would scale a batch as a whole, and one request would disturb the others.
    """

    def product(x: Tensor) -> Tensor:
        rows, peaks = normalise(x, factors)
        return multiply(rows).mul_(peaks).to(x.dtype)

    return product


def is_small(weight: Tensor) -> bool:
    return weight.dtype == torch.float32 and weight.numel() < SMALL_WEIGHT


def methods_for(weight: Tensor, precision: Precision, rows: Rows) -> list[Method]:
    """Returns the libraries' methods to try, the best first.

    In int8, fbgemm has the cheaper call and oneDNN the faster arithmetic. The libraries have
    nothing narrower than int8, and leave a float32 weight as it is.
    """
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if precision in ("int8", "int4"):
        if not is_x86:
            has_onednn = torch.backends.mkldnn.is_available()
            return [onednn_int8, weight_only_int8] if has_onednn else [weight_only_int8]
        prefers_fbgemm = rows == "one" or not torch.cpu._is_vnni_supported()
        return [fbgemm_int8, onednn_int8] if prefers_fbgemm else [onednn_int8, fbgemm_int8]
    if weight.dtype == torch.float32:
        return [] if is_small(weight) else [onednn]
    emulates_bfloat16 = is_x86 and not torch.cpu._is_avx512_bf16_supported()
    return [fbgemm] if emulates_bfloat16 else [onednn]
