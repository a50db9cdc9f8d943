"""Removes steady noise from a clip and sets its level, both with FFmpeg."""

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.filters import Filter
from voxcpm2_talker.audio.loudness import SILENT, LoudnessMeter, amplified

LUFS = -20
REDUCTION = 24  # dB
FLOOR_MARGIN = 4  # dB by which noise is taken to exceed its quietest moments
FLOORS = -80, -20  # dB, as the filter takes them
HOPS_PER_SECOND = 80  # of the filter, whose output is two hops late
NOISE_HOPS = 4  # in each piece of the clip that may serve as a sample of its noise
NOISE_SHARE = 0.1  # of those pieces, the quietest


def levelled(samples: Samples, rate: int) -> Samples:
    """Returns the clip at the loudness of ordinary speech, with its peaks limited."""
    samples = samples / np.abs(samples).max()  # the meter ignores what is very quiet
    meter = LoudnessMeter(rate)
    meter.add(samples)
    loudness = meter.finish()
    return amplified(samples, LUFS - (loudness if loudness > SILENT else 0), rate)


def denoised(samples: Samples, rate: int) -> Samples:
    """Returns the clip without the noise that its quietest moments have, such as hiss or a fan."""
    hop = rate // HOPS_PER_SECOND
    noise = _noise_of(samples, NOISE_HOPS * hop)
    floor = np.clip(10 * np.log10(noise.var() + 1e-12) + FLOOR_MARGIN, *FLOORS)
    denoiser = Filter(rate, "afftdn", f"noise_reduction={REDUCTION}:noise_floor={floor}")
    denoiser.command("sample_noise", "start")
    frames = list(denoiser.push(noise))
    denoiser.command("sample_noise", "stop")
    frames += [*denoiser.push(np.pad(samples, (0, 2 * hop))), *denoiser.finish()]
    output: Samples = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.float32)
    return output[len(noise) + 2 * hop :][: len(samples)]


def _noise_of(samples: Samples, piece: int) -> Samples:
    """Joins the quietest pieces. Digital silence, which editing leaves, says nothing of noise."""
    pieces = samples[: len(samples) // piece * piece].reshape(-1, piece)
    power = pieces.var(axis=1)
    order = np.argsort(power)
    count = max(2, int(len(pieces) * NOISE_SHARE))
    silent = np.count_nonzero(power == 0)
    first = silent if silent < count else 0  # silence in every pause means that there is no noise
    return pieces[order[first : first + count]].ravel()
