"""LoRA adapters, one for each row of a batch.

For each linear, the factors of all adapters lie side by side in two matrices. A row goes through
the first, keeps only its own adapter's columns, and goes through the second. So a pass has the
same shapes and launches whichever adapters and ranks are in it, and one graph serves them all.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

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

    def insert(self, factors: Factors, column: int) -> Factors:
        """Copies the factors to the columns from `column` on, and returns views of the copy."""
        outputs, rank = factors.up.shape
        down = self.down.narrow(0, column, rank).copy_(factors.down)
        up = self.up.narrow(0, factors.first_output, outputs).narrow(1, column, rank)
        return replace(factors, down=down, up=up.copy_(factors.up))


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


@dataclass(frozen=True)
class Stacked:
    """Every adapter's factors on the device. It is replaced whole, so a pass may keep using one."""

    stacks: dict[nn.Linear, Stack]
    owners: list[Tensor]  # for each layout
    views: dict[int, list[Factors]]  # each adapter's part of the stacks, by its number


class Adapters:
    """The adapters of one model, on its device.

    Those loaded at start-up have the first numbers. The others are slots, whose content changes.
    """

    def __init__(
        self, adapters: Mapping[str, Adapter], device: torch.device, dtype: torch.dtype
    ) -> None:
        self.names = list(adapters)
        self.slots: dict[int, str] = {}  # the name of each one's adapter, or "", by its number
        self._device = device
        # Many CPUs only emulate bfloat16 products, and these matrices are too small to pack.
        self._dtype = torch.float32 if device.type == "cpu" else dtype
        self._has_fixed_storage = False
        self._stacked = self._stack_all(dict(enumerate(adapters.values(), 1)))

    @property
    def stacks(self) -> Mapping[nn.Linear, Stack]:
        return self._stacked.stacks

    def factors_of(self, number: int) -> Adapter:
        return self._stacked.views.get(number, [])

    def add_slots(self, count: int) -> None:
        """Adds empty slots, which take no memory until they are filled."""
        self.slots = dict.fromkeys(range(len(self) + 1, len(self) + 1 + count), "")

    def fix_storage(self, largest: Adapter) -> None:
        """Gives each slot room for the `largest` adapter, so that graphs can read any later one."""
        self._stacked = self._stack_all(self._stacked.views | dict.fromkeys(self.slots, largest))
        self._has_fixed_storage = True

    def fill(self, number: int, adapter: Adapter) -> None:
        """Replaces a slot's factors. Another thread may run passes in which no row uses that slot.

        Such a pass multiplies the slot's columns by zero, and they are finite at every moment.
        """
        if not self._has_fixed_storage:
            self._stacked = self._stack_all(self._stacked.views | {number: adapter})
            return
        given = {(factors.linear, factors.first_output): factors for factors in adapter}
        for room in self.factors_of(number):
            room.down.zero_()
            room.up.zero_()
            if factors := given.get((room.linear, room.first_output)):
                room.down[: len(factors.down)].copy_(factors.down)
                room.up[:, : len(factors.down)].copy_(factors.up)

    def _stack_all(self, adapters: Mapping[int, Adapter]) -> Stacked:
        by_linear: dict[nn.Linear, list[tuple[int, Factors]]] = defaultdict(list)
        for number, adapter in sorted(adapters.items()):
            for factors in adapter:
                by_linear[factors.linear].append((number, factors))
        stacks = {}
        layouts: dict[Owners, int] = {}
        views: dict[int, list[Factors]] = {number: [] for number in adapters}
        for linear, parts in by_linear.items():
            owners = [number for number, factors in parts for _ in range(len(factors.down))]
            owners += [NO_OWNER] * (-len(owners) % ALIGNMENT)
            layout = layouts.setdefault(tuple(owners), len(layouts))
            stack = stacks[linear] = self._empty_stack(linear, len(owners), layout)
            column = 0
            for number, factors in parts:
                views[number].append(stack.insert(factors, column))
                column += len(factors.down)
        return Stacked(stacks, [torch.tensor(each, device=self._device) for each in layouts], views)

    def _empty_stack(self, linear: nn.Linear, columns: int, layout: int) -> Stack:
        down = torch.zeros(columns, linear.in_features, device=self._device, dtype=self._dtype)
        return Stack(down, down.new_zeros(linear.out_features, columns), layout)

    def __len__(self) -> int:
        return len(self.names) + len(self.slots)

    def number_of(self, name: str) -> int:
        if not name:
            return NO_ADAPTER
        names = [*self.names, *self.slots.values()]
        if name not in names:
            raise ValueError(f"no LoRA adapter named {name!r:.80} is loaded")
        return names.index(name) + 1

    def changes(self, number: int, *modules: nn.Module) -> bool:
        """Returns whether an adapter has factors for any linear inside these modules."""
        inside = {part for module in modules for part in module.modules()}
        return any(factors.linear in inside for factors in self.factors_of(number))

    def choose(self, numbers: Tensor | None) -> LoraBatch:
        """Returns the `LoraBatch` for each row's adapter number.

        The numbers are read only on the device, so a graph can capture this.
        """
        stacked = self._stacked
        return PLAIN if numbers is None else LoraBatch(numbers, stacked.stacks, stacked.owners)
