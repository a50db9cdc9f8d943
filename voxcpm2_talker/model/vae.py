"""The causal audio VAE, in float32. Signals are [rows, time, channels].

Layers are nested and numbered as the checkpoint's tensor names require.
"""

from bisect import bisect_left
from itertools import pairwise

import torch
from torch import Tensor, nn

from voxcpm2_talker.model.config import VaeConfig
from voxcpm2_talker.model.convolutions import (
    TAPS,
    Conv,
    Convolution,
    Depthwise,
    History,
    Mix,
    Mixdown,
    Upsample,
)
from voxcpm2_talker.model.linear import empty_embedding
from voxcpm2_talker.model.ops import EXACT, TF32, Ops


class Snake(nn.Module):
    def __init__(self, channels: int, ops: Ops) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.empty(1, channels, 1))
        self.ops = ops

    @property
    def alphas(self) -> Tensor:
        return self.alpha.view(-1)

    def forward(self, x: Tensor) -> Tensor:
        return self.ops.snake(x, self.alphas)


class ResidualUnit(nn.Module):
    def __init__(self, width: int, dilation: int, ops: Ops, precision: str) -> None:
        super().__init__()
        depthwise = Depthwise(width, ops, dilation)
        self._parts = Snake(width, ops), depthwise, Snake(width, ops), Mix(width, ops, precision)
        self.block = nn.ModuleList(self._parts)

    def forward(self, x: Tensor, history: History) -> Tensor:
        before, depthwise, after, mix = self._parts
        return mix.onto(x, depthwise.spread(x, history, before.alphas, after.alphas))


def _units(width: int, ops: Ops, precision: str) -> list[ResidualUnit]:
    return [ResidualUnit(width, dilation, ops, precision) for dilation in (1, 3, 9)]


class EncoderStage(nn.Module):
    def __init__(self, width: int, rate: int, ops: Ops) -> None:
        super().__init__()
        units = _units(width, ops, EXACT)
        self._parts = units, Snake(width, ops), Conv(width, 2 * width, 2 * rate, stride=rate)
        self.block = nn.ModuleList([*units, *self._parts[1:]])

    def forward(self, x: Tensor, history: History) -> Tensor:
        units, snake, downsample = self._parts
        for unit in units:
            x = unit(x, history)
        return downsample.convolve(snake(x), history)


class DecoderStage(nn.Module):
    def __init__(self, wide: int, narrow: int, rate: int, ops: Ops, precision: str) -> None:
        super().__init__()
        units = _units(narrow, ops, precision)
        self._parts = Snake(wide, ops), Upsample(wide, narrow, rate, ops, precision), units
        self.block = nn.ModuleList([*self._parts[:2], *units])

    def forward(self, x: Tensor, history: History) -> Tensor:
        snake, upsample, units = self._parts
        x = upsample.convolve(snake(x), history)
        for unit in units:
            x = unit(x, history)
        return x


class RateCondition(nn.Module):
    """A scale and a bias that tell the decoder which bandwidth to produce."""

    def __init__(self, config: VaeConfig, channels: int) -> None:
        super().__init__()
        bins = len(config.sr_bin_boundaries) + 1
        self.scale_embed = empty_embedding(bins, channels)
        self.bias_embed = empty_embedding(bins, channels)
        self.bin = bisect_left(config.sr_bin_boundaries, config.out_sample_rate)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.scale_embed.weight.select(0, self.bin)
        return torch.addcmul(self.bias_embed.weight.select(0, self.bin), x, scale)


def _state_size(network: nn.Module) -> int:
    return sum(m.state_size for m in network.modules() if isinstance(m, Convolution))


class Encoder(nn.Module):
    def __init__(self, config: VaeConfig, ops: Ops) -> None:
        super().__init__()
        width, rates = config.encoder_dim, config.encoder_rates
        stages = [EncoderStage(width << i, rate, ops) for i, rate in enumerate(rates)]
        self._parts = Conv(1, width, TAPS), stages
        self.block = nn.ModuleList([self._parts[0], *stages])
        self.fc_mu = Conv(width << len(rates), config.latent_dim, 3)
        self.state_size = _state_size(self)

    def encode(self, samples: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the samples' [frames, latent_dim] and the next state. None starts a clip."""
        history = History(samples.new_zeros(1, self.state_size) if state is None else state)
        first, stages = self._parts
        x = first.convolve(samples.view(1, -1, 1), history)
        for stage in stages:
            x = stage(x, history)
        return self.fc_mu.convolve(x, history).squeeze(0), history.next_state()


class Decoder(nn.Module):
    def __init__(self, config: VaeConfig, ops: Ops, precision: str) -> None:
        super().__init__()
        latent, rates = config.latent_dim, config.decoder_rates
        widths = [config.decoder_dim >> i for i in range(len(rates) + 1)]
        self._first_layers = Depthwise(latent, ops), Conv(latent, widths[0], 1)
        self._last_layers = Snake(widths[-1], ops), Mixdown(widths[-1], ops)
        self.model = nn.ModuleList(self._first_layers)
        self.sr_cond_model = nn.ModuleDict()
        for (wide, narrow), rate in zip(pairwise(widths), rates, strict=True):
            self.sr_cond_model[str(len(self.model))] = RateCondition(config, wide)
            self.model.append(DecoderStage(wide, narrow, rate, ops, precision))
        self.model.extend(self._last_layers)
        self.state_size = _state_size(self)

    def decode(self, latents: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Decodes [rows, frames, latent_dim] to [rows, samples], and returns the next state too.

        A state of zeros starts a clip.
        """
        x = latents
        history = History(state)
        for layer in self._first_layers:
            x = layer.convolve(x, history)
        for index, condition in self.sr_cond_model.items():
            x = self.model[int(index)](condition(x), history)
        snake, mixdown = self._last_layers
        return mixdown.spread(x, history, snake.alphas, None).sum(2).tanh_(), history.next_state()


class AudioVAE(nn.Module):
    def __init__(self, config: VaeConfig, ops: Ops, latent_dtype: torch.dtype) -> None:
        super().__init__()
        self.encoder = Encoder(config, ops)
        # TF32 leaves 50 dB or more: less than float32 promises, and far more than bfloat16 keeps.
        self.precision = EXACT if latent_dtype == torch.float32 else TF32
        self.decoder = Decoder(config, ops, self.precision)
