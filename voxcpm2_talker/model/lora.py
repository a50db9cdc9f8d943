"""LoRA adapters, one for each row of a batch.

For each linear, the factors of all adapters lie side by side in two matrices. A row goes through
the first, keeps only its own adapter's columns, and goes through the second. So a pass has the
same shapes and launches whichever adapters and ranks are in it, and one graph serves them all.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxcpm2_talker.model.linear import FusingProduct, Linear

NO_ADAPTER = 0  # adapters are numbered from 1
ALIGNMENT = 8  # columns; cuBLAS's fast kernels want a multiple
NO_OWNER = -1  # the owner of the padding columns

Owners = tuple[int, ...]  # for each column, its adapter's number


@dataclass(frozen=True)
class Factors:
    """One adapter's update to some of a linear's outputs: `up @ down`, with the scale in `up`."""

    linear: nn.Linear
    first_output: int
    down: Tensor  # [rank, inputs]
    up: Tensor  # [outputs, rank]


Adapter = Sequence[Factors]


@dataclass(frozen=True)
class Stack:
    """All adapters' factors for one linear."""

    down: Tensor  # [columns, inputs]
    up: Tensor  # [all outputs, columns]
    layout: int  # which list of owners its columns have. Most linears share theirs.


class LoraBatch:
    """The adapter of each row in one pass. `lora(linear, x)` applies that linear, adapted."""

    def __init__(
        self, numbers: Tensor | None, stacks: Mapping[nn.Linear, Stack], owners: Sequence[Tensor]
    ) -> None:
        self.numbers = numbers
        self._stacks = stacks
        self._foreign = [] if numbers is None else [numbers.view(-1, 1, 1) != o for o in owners]

    def __call__(self, linear: nn.Linear, x: Tensor) -> Tensor:
        """Applies the linear and each row's adapter.

        Each row has an equal, consecutive share of `x`'s leading dimensions.
        """
        out: Tensor = linear(x)
        if (stack := self._stacks.get(linear)) is None:
            return out
        foreign = self._foreign[stack.layout]
        out = out.contiguous()
        narrow = F.linear(x.reshape(-1, x.shape[-1]).to(stack.down.dtype), stack.down)
        # Selected, never multiplied: another adapter may overflow on this row. The zeros then meet
        # only `up`, which was proven finite when it was read.
        narrow.view(len(foreign), -1, narrow.shape[1]).masked_fill_(foreign, 0)
        rows = out.view(len(narrow), -1)
        if rows.dtype == narrow.dtype:
            rows.addmm_(narrow, stack.up.T)
        else:
            rows.add_(F.linear(narrow, stack.up))
        return out

    def fusing(self, linear: Linear) -> FusingProduct | None:
        """Returns the linear's product if it can fuse the next operation and has no adapter."""
        product = None if linear in self._stacks else linear.packed
        return product if isinstance(product, FusingProduct) else None


PLAIN = LoraBatch(None, {}, [])  # no row has an adapter, and nothing is launched for them


class Adapters:
    """The adapters of one model, on its device."""

    def __init__(
        self, adapters: Mapping[str, Adapter], device: torch.device, dtype: torch.dtype
    ) -> None:
        self.names = list(adapters)
        self._device = device
        # Many CPUs only emulate bfloat16 products, and these matrices are too small to pack.
        self._dtype = torch.float32 if device.type == "cpu" else dtype
        self._layouts: dict[Owners, int] = {}
        by_linear: dict[nn.Linear, list[tuple[int, Factors]]] = defaultdict(list)
        for number, adapter in enumerate(adapters.values(), 1):
            for factors in adapter:
                by_linear[factors.linear].append((number, factors))
        self.stacks = {linear: self._stack(linear, parts) for linear, parts in by_linear.items()}
        self._owners = [torch.tensor(owners, device=device) for owners in self._layouts]

    def _stack(self, linear: nn.Linear, parts: list[tuple[int, Factors]]) -> Stack:
        owners = [number for number, factors in parts for _ in range(len(factors.down))]
        owners += [NO_OWNER] * (-len(owners) % ALIGNMENT)
        down = torch.zeros(len(owners), linear.in_features, device=self._device, dtype=self._dtype)
        up = down.new_zeros(linear.out_features, len(owners))
        column = 0
        for _, factors in parts:
            outputs, rank = factors.up.shape
            down.narrow(0, column, rank).copy_(factors.down)
            up.narrow(0, factors.first_output, outputs).narrow(1, column, rank).copy_(factors.up)
            column += rank
        return Stack(down, up, self._layouts.setdefault(tuple(owners), len(self._layouts)))

    def __len__(self) -> int:
        return len(self.names)

    def number_of(self, name: str) -> int:
        if not name:
            return NO_ADAPTER
        if name not in self.names:
            raise ValueError(f"no LoRA adapter named {name!r:.80} is loaded")
        return self.names.index(name) + 1

    def changing(self, *modules: nn.Module) -> list[int]:
        """Returns the numbers of the adapters that change any linear inside these modules."""
        layouts = list(self._layouts)
        inside = {part for module in modules for part in module.modules()}
        stacks = (stack for linear, stack in self.stacks.items() if linear in inside)
        return sorted({number for stack in stacks for number in layouts[stack.layout]} - {NO_OWNER})

    def choose(self, numbers: Tensor | None) -> LoraBatch:
        """Returns the `LoraBatch` for each row's adapter number.

        The numbers are read only on the device, so a graph can capture this.
        """
        return PLAIN if numbers is None else LoraBatch(numbers, self.stacks, self._owners)
