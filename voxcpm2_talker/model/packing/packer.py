"""Packs each weight on a CPU for the best product that matches plain torch on it."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.model import ops
from voxcpm2_talker.model.linear import FusingProduct, Linear, Product
from voxcpm2_talker.model.packing.libraries import Method, Rows, methods_for
from voxcpm2_talker.model.packing.precision import Precision
from voxcpm2_talker.model.packing.rounding import MIN_PEAK, SLAB
from voxcpm2_talker.presets import Quantization

logger = logging.getLogger(__name__)

# Gives the methods to try, the best first, for a weight, its precision and its rows.
Methods = Callable[[Tensor, Precision, Rows], list[Method]]

# Relative to a result's size: far above rounding, and far below a wrong result.
TOLERANCE = 0.02
QUANTISED_TOLERANCES: dict[Precision, float] = {"int8": 0.1, "int4": 0.2}
# Products take other paths for other counts: each height of a tile, the DiT's rows for eight
# streams, and more than one block.
ROW_COUNTS = (*range(1, 33), 176, 272)


class Packer:
    """Packs weights, and checks each against plain torch.

    Every weight is checked on one row, and the first of each shape on all of `ROW_COUNTS`.
    """

    def __init__(self, quantization: Quantization | None, methods: Methods = methods_for) -> None:
        self.quantization = quantization
        self._methods = methods
        self._proven: set[tuple[object, ...]] = set()
        self.used: Counter[str] = Counter()
        self.rejected: dict[str, str] = {}

    def pack(self, linear: Linear, precision: Precision = "full", rows: Rows = "some") -> None:
        tolerance = QUANTISED_TOLERANCES.get(precision, TOLERANCE)
        for method in self._methods(linear.weight, precision, rows):
            try:
                product = self._verified(method, linear, tolerance)
            except Exception as error:  # the libraries and the compilers share no base class
                self._reject(method.__name__, str(error))
            else:
                linear.use_packed(product)
                self.used[method.__name__] += 1
                return
        if precision in QUANTISED_TOLERANCES:
            raise TalkerError(f"{precision} does not work with this CPU and torch: {self.rejected}")

    def _reject(self, name: str, why: str) -> None:
        if name not in self.rejected:
            logger.warning("matrix products will do without %s: %s", name, why)
        self.rejected[name] = why

    @torch.no_grad()
    def _verified(self, method: Method, linear: Linear, tolerance: float) -> Product:
        weight = linear.weight.detach()
        product = method(weight, linear.bias)
        kind = method.__name__, weight.shape, weight.dtype, linear.bias is None
        is_new = kind not in self._proven
        _check_rows(product, linear, ROW_COUNTS if is_new else [1], tolerance)
        if is_new and isinstance(product, FusingProduct):
            _check_epilogues(product, weight)
        self._proven.add(kind)
        return product


def _check_rows(product: Product, linear: Linear, counts: Sequence[int], tolerance: float) -> None:
    """Raises unless the product matches plain torch at each count of rows.

    Errors are relative to each output's typical size, so that one huge output cannot dominate.
    """
    x = _normal(max(counts), linear.in_features, linear.weight.dtype)
    want, usual = _plain(x, linear)
    for count in counts:
        errors = (product(x[:count]) - want[:count]) / usual
        if not (errors.square().mean(-1) <= tolerance**2).all():
            raise RuntimeError(f"it differs from plain torch on {count} rows")


def _plain(x: Tensor, linear: Linear) -> tuple[Tensor, Tensor]:
    """Returns the reference product, and each output's typical size.

    Works in float32, since many CPUs only emulate bfloat16, and in slabs, to save memory.
    """
    wide = (slab.float() for slab in linear.weight.split(SLAB))
    sums, sizes = zip(*((F.linear(x.float(), w), w.norm(dim=1)) for w in wide), strict=True)
    bias = torch.zeros(1) if linear.bias is None else linear.bias.float()
    return torch.cat(sums, 1) + bias, torch.cat(sizes) + bias.abs() + MIN_PEAK


def _check_epilogues(product: FusingProduct, weight: Tensor) -> None:
    outputs, inputs = weight.shape
    rows = 22
    x, residual = _normal(rows, inputs, weight.dtype), _normal(rows, outputs, weight.dtype)
    plain = product(x)
    rest = 0.3, residual[0], 1e-5
    _require(product.gate(x), ops.gate(plain), "its gate")
    _require(product.add(x, residual), plain + residual, "its sum")
    got = product.add_norm(x, residual, *rest)
    want = ops.add_norm(residual, plain, *rest)
    _require(torch.stack(got), torch.stack(want), "its norm")


def _normal(rows: int, width: int, dtype: torch.dtype) -> Tensor:
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(width)).to(dtype)


def _require(got: Tensor, want: Tensor, what: str) -> None:
    error = (got.float() - want.float()).norm(dim=-1)
    if not (error <= TOLERANCE * want.float().norm(dim=-1)).all():
        raise RuntimeError(f"{what} differs from plain torch")
