"""Linear layers whose weight can be replaced by a packed matrix product."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]


class FusingProduct(ABC):
    """A matrix product that can fuse the next operation, while its sums are still in the cache."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def gate(self, x: Tensor) -> Tensor:
        """Returns `ops.gate` of the product."""

    @abstractmethod
    def add(self, x: Tensor, residual: Tensor) -> Tensor:
        """Returns the product plus `residual`."""

    @abstractmethod
    def add_norm(
        self, x: Tensor, residual: Tensor, scale: float, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        """Returns `ops.add_norm`, with the product as the update."""


class Linear(nn.Linear):
    packed: Product | None = None

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if self.packed is None else self.packed(x)

    def use_packed(self, packed: Product) -> None:
        """Switches to the packed product, and frees the plain weight."""
        self.packed = packed
        del self.weight


class LayerLinear(Linear):
    """A linear inside a transformer layer. These hold nearly all weights, and may be quantised."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)


class FusedLinear(LayerLinear):
    """Several of the checkpoint's projections of one input, as one matrix product."""

    def __init__(self, inputs: int, **parts: int) -> None:
        super().__init__(inputs, sum(parts.values()))
        self.parts = parts


def empty_embedding(count: int, width: int) -> nn.Embedding:
    """Returns an uninitialised embedding.

    Random values on the meta device would import torch's compiler, which takes a second.
    """
    table: nn.Embedding = nn.Embedding.from_pretrained(torch.empty(count, width))
    return table
