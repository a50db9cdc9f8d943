"""Runs Perth's networks from the weights that the `resemble-perth` package ships.

The package itself is not imported. It needs `pkg_resources`, which setuptools has dropped, and it
takes only whole recordings, which it resamples to 32 kHz. The networks see nothing but the
spectrum below 2 kHz, so here that is taken at the audio's own rate.
"""

from importlib.metadata import PackageNotFoundError, distribution

import torch
from torch import Tensor
from torch.nn import functional

from voxcpm2_talker.errors import TalkerError

WEIGHTS = "perth/perth_net/pretrained/implicit/perth_net_250000.pth.tar"
TRAINED_RATE = 32_000
WINDOW_SECONDS = 0.064
FRAMES_A_SECOND = 100
BINS = 128  # up to 2 kHz
LAYERS = 7
REACH = 15  # frames on each side that a network's output depends on
FLOOR_DB = -180  # the level that the networks see as 0
UNIT_DB = 195


def read_weights() -> dict[str, Tensor]:
    try:
        path = str(distribution("resemble-perth").locate_file(WEIGHTS))
    except PackageNotFoundError:
        raise TalkerError(
            "the watermark needs this package's [watermark] extra; install it"
        ) from None
    try:
        weights: dict[str, Tensor] = torch.load(path, "cpu", weights_only=True)["model"]
    except (OSError, RuntimeError) as error:
        raise TalkerError(f"cannot load the watermark's weights from {path}: {error}") from error
    return weights


class Network:
    """One stack of convolutions over time: the encoder, or a branch of the decoder."""

    def __init__(self, weights: dict[str, Tensor], name: str) -> None:
        self._layers = [
            (weights[f"{name}.{index}.conv.weight"], weights[f"{name}.{index}.conv.bias"])
            for index in range(LAYERS)
        ]

    def __call__(self, frames: Tensor) -> Tensor:
        """Maps `BINS` by time to channels by time."""
        for index, (weight, bias) in enumerate(self._layers):
            frames = functional.leaky_relu(frames) if index else frames
            frames = functional.conv1d(frames, weight, bias, padding=weight.shape[-1] // 2)
        return frames


class Spectrogram:
    """Perth's short-time Fourier transform, with the same bins and frames at any rate."""

    def __init__(self, rate: int) -> None:
        self.size = round(WINDOW_SECONDS * rate)
        self.hop = rate // FRAMES_A_SECOND
        self._window = torch.hann_window(self.size)
        self._scale = TRAINED_RATE / rate

    def of(self, samples: Tensor) -> Tensor:
        return torch.stft(
            samples,
            self.size,
            self.hop,
            window=self._window,
            pad_mode="constant",
            return_complex=True,
        )

    def samples_of(self, spectrum: Tensor, length: int) -> Tensor:
        return torch.istft(spectrum, self.size, self.hop, window=self._window, length=length)

    def levels_of(self, spectrum: Tensor) -> Tensor:
        """Returns the networks' input: the low bins' decibels, in the networks' unit."""
        decibels = 20 * (spectrum[:BINS].abs() * self._scale).log10()
        return (decibels.clamp(min=FLOOR_DB) - FLOOR_DB) / UNIT_DB


def gains_of(change: Tensor) -> Tensor:
    """Returns the factors that make this change of levels."""
    return torch.pow(10, change * UNIT_DB / 20)
