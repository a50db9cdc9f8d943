"""Causal convolutions on [rows, time, channels], whose streaming state is one flat tensor a row.

With the channels last, every convolution that mixes them is a matrix product over windows.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from voxcpm2_talker.model.linear import FusingProduct, Linear
from voxcpm2_talker.model.ops import Ops, keep, windows

TAPS = 7


class History:
    """Splits a flat state among the layers in call order, and collects the next state.

    The slices are taken from the end. The encoder's first layer keeps six values, which would
    otherwise put all the others off the alignment that a GPU's vector loads need.
    """

    def __init__(self, state: Tensor) -> None:
        self._state = state
        self._next = state.new_empty(state.shape)
        self._left = state.shape[1]

    def next_slice(self, length: int, channels: int) -> tuple[Tensor, Tensor]:
        """Returns where the caller must keep `length` frames, and those that it kept last time."""
        self._left -= length * channels
        kept, past = (
            torch.unflatten(state.narrow(1, self._left, length * channels), 1, (length, channels))
            for state in (self._next, self._state)
        )
        return kept, past

    def before(self, x: Tensor, length: int) -> Tensor:
        """Returns the `length` frames before `x`, and keeps the newest for the next call."""
        kept, past = self.next_slice(length, x.shape[2])
        keep(kept, past, x)
        return past

    def next_state(self) -> Tensor:
        return self._next


class Convolution(ABC):
    """A layer that lays its weight out differently from the checkpoint."""

    stored: dict[str, tuple[int, ...]]  # the checkpoint's shapes of the weight and the bias
    state_size: int

    @abstractmethod
    def arrange(self, name: str, stored: Tensor) -> Tensor:
        """Returns the checkpoint's weight or bias in this layer's layout."""


class Conv(Linear, Convolution):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(kernel * inputs, outputs)
        self.kernel = kernel
        self.stride = stride
        self.stored = {"weight": (outputs, inputs, kernel), "bias": (outputs,)}
        self.state_size = (kernel - stride) * inputs

    def arrange(self, name: str, stored: Tensor) -> Tensor:
        return stored.transpose(1, 2).flatten(1) if name == "weight" else stored

    def convolve(self, x: Tensor, history: History) -> Tensor:
        if self.state_size:
            past = history.before(x, self.kernel - self.stride)
            x = windows(x, past, self.kernel, self.stride)
        out: Tensor = self(x)
        return out


class Mix(Conv):
    """The convolution that closes a residual unit, one frame wide."""

    def __init__(self, width: int, ops: Ops, precision: str) -> None:
        super().__init__(width, width, kernel=1)
        self.ops = ops
        self.precision = precision

    def onto(self, residual: Tensor, x: Tensor) -> Tensor:
        if isinstance(self.packed, FusingProduct):
            return self.packed.add(x, residual)
        if self.packed is not None:
            return self.packed(x).add_(residual)
        return self.ops.mix(x, self.weight, self.bias, residual, self.precision)


class Upsample(Conv):
    """A transposed convolution two strides wide: each pair of frames makes `rate` new ones."""

    def __init__(self, inputs: int, outputs: int, rate: int, ops: Ops, precision: str) -> None:
        super().__init__(inputs, rate * outputs, kernel=2)
        self.rate = rate
        self.ops = ops
        self.precision = precision
        self.stored = {"weight": (inputs, outputs, 2 * rate), "bias": (outputs,)}

    def arrange(self, name: str, stored: Tensor) -> Tensor:
        if name == "bias":
            return stored.repeat(self.rate)
        earlier_first = torch.unflatten(stored, 2, (2, self.rate)).flip(2)
        return earlier_first.permute(3, 1, 2, 0).reshape(self.out_features, self.in_features)

    def convolve(self, x: Tensor, history: History) -> Tensor:
        if self.packed is not None:
            out = super().convolve(x, history)
        else:
            out = self.ops.upsample(x, history.before(x, 1), self.weight, self.bias, self.precision)
        return out.view(len(x), x.shape[1] * self.rate, -1)


class Depthwise(nn.Module, Convolution):
    def __init__(self, channels: int, ops: Ops, dilation: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(TAPS, channels))
        self.bias = nn.Parameter(torch.empty(channels))
        self.ops = ops
        self.lookback = (TAPS - 1) * dilation
        self.stored = {"weight": (channels, 1, TAPS), "bias": (channels,)}
        self.state_size = self.lookback * channels

    def arrange(self, name: str, stored: Tensor) -> Tensor:
        return stored.flatten(0, 1).T if name == "weight" else stored

    def convolve(self, x: Tensor, history: History) -> Tensor:
        past = history.before(x, self.lookback)
        return self.ops.depthwise(x, past, self.weight, self.bias, None)

    def spread(self, x: Tensor, history: History, before: Tensor, after: Tensor | None) -> Tensor:
        """Applies a snake, the convolution, and a second snake if `after` is given."""
        kept, past = history.next_slice(self.lookback, x.shape[2])
        return self.ops.spread(kept, past, x, before, self.weight, self.bias, after)


class Mixdown(Depthwise):
    """A convolution to one channel, done as a depthwise one whose channels the caller sums.

    As a matrix product, its windows would take seven times the memory.
    """

    def __init__(self, channels: int, ops: Ops) -> None:
        super().__init__(channels, ops)
        self.stored = {"weight": (1, channels, TAPS), "bias": (1,)}

    def arrange(self, name: str, stored: Tensor) -> Tensor:
        channels = len(self.bias)
        shared = stored.expand(channels) / channels if name == "bias" else stored
        return super().arrange(name, shared)
