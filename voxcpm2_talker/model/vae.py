"""The causal audio VAE, in float32. Its memory of earlier chunks is one flat tensor a row.

Layers are nested as the checkpoint's tensor names require. Signals are [rows, channels, time].
"""

from bisect import bisect_left
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxcpm2_talker.model.config import VaeConfig

ENCODER_CHUNK = 64  # frames; bounds the memory that a long clip takes


class History:
    """Deals a flat state out to the layers in call order, and collects the next state."""

    def __init__(self, state: Tensor) -> None:
        self._state = state
        self._used = 0
        self._kept: list[Tensor] = []

    def prepend(self, x: Tensor, length: int) -> Tensor:
        size = x.shape[1] * length
        past = self._state.narrow(1, self._used, size).unflatten(1, (-1, length))
        self._used += size
        joined = torch.cat([past, x], -1)
        self._kept.append(joined.narrow(-1, -length, length).flatten(1))
        return joined

    def next_state(self) -> Tensor:
        return torch.cat(self._kept, 1)


class Conv(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs // groups, kernel))
        self.bias = nn.Parameter(torch.empty(outputs))
        self.stride, self.dilation, self.groups = stride, dilation, groups
        self.lookback = (kernel - 1) * dilation + 1 - stride
        self.state_size = inputs * self.lookback

    def forward(self, x: Tensor, history: History) -> Tensor:
        if self.lookback:
            x = history.prepend(x, self.lookback)
        return F.conv1d(x, self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


class Upsample(nn.Module):
    """A transposed convolution two strides wide, as a matrix product and an overlap-add."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs, 2 * stride))
        self.bias = nn.Parameter(torch.empty(outputs))
        self.state_size = inputs

    def forward(self, x: Tensor, history: History) -> Tensor:
        frames = history.prepend(x, 1).transpose(1, 2).contiguous()
        spread = (frames @ self.weight.flatten(1)).unflatten(-1, (len(self.bias), 2, -1))
        now, later = spread.unbind(-2)  # [rows, time + 1, outputs, stride]
        summed = now.narrow(1, 1, x.shape[-1]) + later.narrow(1, 0, x.shape[-1])
        out: Tensor = summed.transpose(1, 2).flatten(2) + self.bias.unsqueeze(1)
        return out


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.empty(1, channels, 1))

    def forward(self, x: Tensor, history: History) -> Tensor:
        return torch.addcdiv(x, torch.sin(self.alpha * x).square(), self.alpha + 1e-9)


class Block(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.block = nn.ModuleList(layers)

    def forward(self, x: Tensor, history: History) -> Tensor:
        for layer in self.block:
            x = layer(x, history)
        return x


class ResidualUnit(Block):
    def __init__(self, width: int, dilation: int) -> None:
        depthwise = Conv(width, width, 7, dilation=dilation, groups=width)
        super().__init__(Snake(width), depthwise, Snake(width), Conv(width, width, 1))

    def forward(self, x: Tensor, history: History) -> Tensor:
        return x + super().forward(x, history)


class RateCondition(nn.Module):
    """A scale and a bias that tell the decoder which bandwidth to produce."""

    def __init__(self, config: VaeConfig, channels: int) -> None:
        super().__init__()
        bins = len(config.sr_bin_boundaries) + 1
        self.scale_embed = nn.Embedding(bins, channels)
        self.bias_embed = nn.Embedding(bins, channels)
        self.bin = bisect_left(config.sr_bin_boundaries, config.out_sample_rate)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.scale_embed.weight.select(0, self.bin).unsqueeze(1)
        return torch.addcmul(self.bias_embed.weight.select(0, self.bin).unsqueeze(1), x, scale)


def _units(width: int) -> list[ResidualUnit]:
    return [ResidualUnit(width, dilation) for dilation in (1, 3, 9)]


def _state_size(network: nn.Module) -> int:
    return sum(m.state_size for m in network.modules() if isinstance(m, Conv | Upsample))


class Encoder(Block):
    def __init__(self, config: VaeConfig) -> None:
        width, stages, self.hop = config.encoder_dim, [], 1
        for rate in config.encoder_rates:
            downsample = Conv(width, 2 * width, 2 * rate, stride=rate)
            stages.append(Block(*_units(width), Snake(width), downsample))
            width, self.hop = 2 * width, self.hop * rate
        super().__init__(Conv(1, config.encoder_dim, 7), *stages)
        self.fc_mu = Conv(width, config.latent_dim, 3)

    def encode(self, samples: Tensor) -> Tensor:
        """[samples], a whole number of frames -> [frames, latent_dim]"""
        state, latents = samples.new_zeros(1, _state_size(self)), []
        for chunk in samples.view(1, 1, -1).split(ENCODER_CHUNK * self.hop, -1):
            history = History(state)
            latents.append(self.fc_mu(self(chunk, history), history))
            state = history.next_state()
        return torch.cat(latents, -1).squeeze(0).T


class Decoder(nn.Module):
    def __init__(self, config: VaeConfig) -> None:
        super().__init__()
        latent, rates = config.latent_dim, config.decoder_rates
        widths = [config.decoder_dim >> i for i in range(len(rates) + 1)]
        self.model = nn.ModuleList([Conv(latent, latent, 7, groups=latent)])
        self.model.append(Conv(latent, widths[0], 1))
        self.sr_cond_model = nn.ModuleDict()
        for (wide, narrow), rate in zip(pairwise(widths), rates, strict=True):
            self.sr_cond_model[str(len(self.model))] = RateCondition(config, wide)
            self.model.append(Block(Snake(wide), Upsample(wide, narrow, rate), *_units(narrow)))
        self.model.extend([Snake(widths[-1]), Conv(widths[-1], 1, 7)])
        self.state_size = _state_size(self)

    def decode(self, latents: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, frames, latent_dim] -> [rows, samples], and the next state. Zeros start a clip."""
        x, history = latents.float().transpose(1, 2), History(state)
        for name, layer in self.model.named_children():
            if name in self.sr_cond_model:
                x = self.sr_cond_model[name](x)
            x = layer(x, history)
        return x.squeeze(1).tanh(), history.next_state()


class AudioVAE(nn.Module):
    def __init__(self, config: VaeConfig) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
