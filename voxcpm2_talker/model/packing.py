"""Matrix products on a CPU: each weight is laid out once, for the library that suits the chip."""

import logging
import platform
import warnings
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.model.linear import LayerLinear, Linear, Product

logger = logging.getLogger(__name__)

Method = Callable[[Tensor, Tensor | None], Product]  # from a weight and a bias

USUAL_ROWS = 22  # the DiT's, for one stream; oneDNN takes it as a hint
SMALL_WEIGHT = 1 << 18  # in float32, below this the call costs more than the layout saves
ZERO_POINT, STEP = 128, 1 / 127  # inputs from -1 to 1, as bytes
# Relative errors, far above rounding and far below a wrong result.
TOLERANCE, INT8_TOLERANCE = 0.02, 0.25


def onednn(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


def fbgemm(weight: Tensor, bias: Tensor | None) -> Product:
    """float32 arithmetic on 16-bit weights. float16 holds any bfloat16 from 2^-17 up exactly."""
    wide = None if bias is None else bias.float()
    packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), wide)
    return lambda x: torch.ops.quantized.linear_dynamic_fp16(x.float(), packed).to(x.dtype)


def onednn_int8(weight: Tensor, bias: Tensor | None) -> Product:
    levels, scales = _quantise(weight)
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

    return _row_by_row(multiply)


def fbgemm_int8(weight: Tensor, bias: Tensor | None) -> Product:
    levels, scales = _quantise(weight)
    zeros = torch.zeros_like(scales, dtype=torch.int64)
    with warnings.catch_warnings(action="ignore"):  # deprecated; without it, oneDNN takes over
        quantised = torch._make_per_channel_quantized_tensor(levels, scales.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(quantised, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return _row_by_row(lambda x: multiply(x, STEP, ZERO_POINT, packed))


def _quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Without VNNI, pairs of products are summed in 16 bits, so the weights give up one bit."""
    top = 127 if torch.cpu._is_vnni_supported() else 63
    scales = weight.abs().amax(1).float().clamp(min=1e-30) / top
    return (weight / scales.unsqueeze(1)).round_().to(torch.int8), scales


def _row_by_row(multiply: Product) -> Product:
    """The libraries would scale a batch as a whole, and one request would disturb the others."""

    def product(x: Tensor) -> Tensor:
        peaks = x.abs().amax(-1, keepdim=True).clamp_(min=1e-30)
        return multiply(x.to(torch.float32, copy=True).div_(peaks)).mul_(peaks).to(x.dtype)

    return product


def methods_for(weight: Tensor, int8: bool, few_rows: bool) -> list[Method]:
    """The best first. In int8, fbgemm has the cheaper call and oneDNN the faster arithmetic."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if int8:
        prefers_fbgemm = is_x86 and (few_rows or not torch.cpu._is_vnni_supported())
        return [fbgemm_int8, onednn_int8] if prefers_fbgemm else [onednn_int8, fbgemm_int8]
    if weight.dtype == torch.float32:
        return [onednn] if weight.numel() >= SMALL_WEIGHT else []
    emulates_bfloat16 = is_x86 and not torch.cpu._is_avx512_bf16_supported()
    return [fbgemm] if emulates_bfloat16 else [onednn]


class Packer:
    """No method takes a weight over before it has matched plain torch on that weight."""

    def __init__(self, int8: bool) -> None:
        self._int8 = int8
        self.used: Counter[str] = Counter()
        self.rejected: dict[str, str] = {}

    def pack(self, linear: Linear, few_rows: bool = False) -> None:
        int8 = self._int8 and isinstance(linear, LayerLinear)
        for method in methods_for(linear.weight, int8, few_rows):
            try:
                linear.hand_over(_verified(method, linear, INT8_TOLERANCE if int8 else TOLERANCE))
            except (RuntimeError, AttributeError) as error:  # or this torch lacks the operator
                self._reject(method.__name__, str(error))
            else:
                self.used[method.__name__] += 1
                return
        if int8:
            raise TalkerError(f"int8 does not work with this CPU and torch: {self.rejected}")

    def _reject(self, name: str, why: str) -> None:
        if name not in self.rejected:
            logger.warning("matrix products will do without %s: %s", name, why)
        self.rejected[name] = why


def _verified(method: Method, linear: Linear, tolerance: float) -> Product:
    weight, bias = linear.weight.detach(), linear.bias
    product = method(weight, bias)
    x = torch.randn(1, weight.shape[1], generator=torch.Generator().manual_seed(0)).to(weight.dtype)
    want = F.linear(x, weight, bias).float()
    if not (product(x).float() - want).norm() <= tolerance * want.norm():
        raise RuntimeError("it differs from plain torch")
    return product
