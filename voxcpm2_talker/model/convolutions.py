"""Causal convolutions on [rows, time, channels], whose memory is one flat tensor a row.

With the channels last, every convolution that mixes them is a matrix product over windows.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from voxcpm2_talker.model.linear import Linear
from voxcpm2_talker.model.ops import Ops

TAPS = 7


class History:
    """Deals a flat state out to the layers in call order, and collects the next state."""

    def __init__(self, state: Tensor) -> None:
        self._state = state
        self._used = 0
        self._kept: list[Tensor] = []

    def before(self, x: Tensor, length: int) -> Tensor:
        """The `length` frames that came before `x`."""
        size, fresh = length * x.shape[2], min(length, x.shape[1])
        past = torch.unflatten(self._state.narrow(1, self._used, size), 1, (length, -1))
        self._used += size
        tail = [past.narrow(1, fresh, length - fresh), x.narrow(1, -fresh, fresh)]
        self._kept.append(torch.cat(tail, 1).flatten(1))
        return past

    def next_state(self) -> Tensor:
        return torch.cat(self._kept, 1)


class Convolution(ABC):
    """A layer that lays its weight out differently from the checkpoint."""

    stored: dict[str, tuple[int, ...]]  # the checkpoint's shapes of the weight and the bias
    state_size: int

    @abstractmethod
    def arrange(self, name: str, stored: Tensor) -> Tensor:
        """The weight or the bias, in our layout."""


class Conv(Linear, Convolution):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(kernel * inputs, outputs)
        self.kernel, self.stride = kernel, stride
        self.stored = {"weight": (outputs, inputs, kernel), "bias": (outputs,)}
        self.state_size = (kernel - stride) * inputs

    def arrange(self, name: str, stored: Tensor) -> Tensor:
        return stored.transpose(1, 2).flatten(1) if name == "weight" else stored

    def convolve(self, x: Tensor, history: History) -> Tensor:
        if self.state_size:
            joined = torch.cat([history.before(x, self.kernel - self.stride), x], 1)
            x = joined.unfold(1, self.kernel, self.stride).transpose(2, 3).contiguous().flatten(2)
        out: Tensor = self(x)
        return out


class Upsample(Conv):
    """A transposed convolution two strides wide: each pair of frames makes `rate` new ones."""

    def __init__(self, inputs: int, outputs: int, rate: int) -> None:
        super().__init__(inputs, rate * outputs, kernel=2)
        self.rate = rate
        self.stored = {"weight": (inputs, outputs, 2 * rate), "bias": (outputs,)}

    def arrange(self, name: str, stored: Tensor) -> Tensor:
        if name == "bias":
            return stored.repeat(self.rate)
        earlier_first = torch.unflatten(stored, 2, (2, self.rate)).flip(2)
        return earlier_first.permute(3, 1, 2, 0).reshape(self.out_features, self.in_features)

    def convolve(self, x: Tensor, history: History) -> Tensor:
        return super().convolve(x, history).view(len(x), x.shape[1] * self.rate, -1)


class Depthwise(nn.Module, Convolution):
    def __init__(self, channels: int, ops: Ops, dilation: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(TAPS, channels))
        self.bias = nn.Parameter(torch.empty(channels))
        self.ops, self.lookback = ops, (TAPS - 1) * dilation
        self.stored = {"weight": (channels, 1, TAPS), "bias": (channels,)}
        self.state_size = self.lookback * channels

    def arrange(self, name: str, stored: Tensor) -> Tensor:
        return stored.flatten(0, 1).T if name == "weight" else stored

    def convolve(self, x: Tensor, history: History, alpha: Tensor | None = None) -> Tensor:
        past = history.before(x, self.lookback)
        return self.ops.depthwise(x, past, self.weight, self.bias, alpha)


class Mixdown(Depthwise):
    """A convolution to one channel, once summed. Its windows would take seven times the memory."""

    def __init__(self, channels: int, ops: Ops) -> None:
        super().__init__(channels, ops)
        self.stored = {"weight": (1, channels, TAPS), "bias": (1,)}

    def arrange(self, name: str, stored: Tensor) -> Tensor:
        channels = len(self.bias)
        shared = stored.expand(channels) / channels if name == "bias" else stored
        return super().arrange(name, shared)
