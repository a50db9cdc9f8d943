"""Finds the mark in audio of any length.

Perth's decoder alone also answers to tones, music and held vowels. The mark raises some bands by
2 dB and lowers the others, so the spectrum must also step up and down at those bands' edges.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voxcpm2_talker.audio.blocks import in_blocks
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.watermark import perth

# docs/marking.md has the measurements behind these two.
MIN_SCORE = 0.8  # of the decoder, which was trained to give 1 with the mark and 0 without
MIN_AGREEMENT = 0.45  # 1 if the spectrum steps the mark's way at every edge, and 0 by chance
WINDOW_FRAMES = 100  # that are judged together
MIN_FRAMES = 50  # audio with fewer is not judged
QUIET_DB = -70  # of full scale. Quieter frames are left out
BLOCK_SECONDS = 10
BRANCHES = {"slow": 1.25, "normal": 1, "fast": 0.75}  # and how each stretches time


class Detector:
    def __init__(self) -> None:
        """Loads the decoder. Raises `TalkerError` if its package is missing."""
        weights = perth.read_weights()
        self._branches = [
            (perth.Network(weights, f"decoder.{name}_layers"), stretch)
            for name, stretch in BRANCHES.items()
        ]
        flat = torch.full((perth.BINS, 2 * perth.REACH + 1), 0.8)
        pattern = perth.Network(weights, "encoder.layers")(flat)[:, perth.REACH].sign()
        self._edges = pattern.diff().sign()  # 1 or -1 where the mark steps to the next bin
        self._edges[:3] = 0  # below 50 Hz there is no speech

    def find(self, chunks: Iterable[Samples], rate: int) -> float | None:
        """Returns the second at which the mark is first found, and reads no further, or None."""
        levels = torch.empty(perth.BINS, 0)
        times = torch.empty(0)
        for index, block in enumerate(in_blocks(chunks, BLOCK_SECONDS * rate)):
            new_levels, frames = _audible_levels(block, rate)
            new_times = index * BLOCK_SECONDS + frames / perth.FRAMES_A_SECOND
            levels = torch.cat([levels[:, -WINDOW_FRAMES:], new_levels], 1)
            times = torch.cat([times[-WINDOW_FRAMES:], new_times])
            if len(times) >= WINDOW_FRAMES:
                start = self._first_marked_window(levels, WINDOW_FRAMES)
                if start is not None:
                    return float(times[start])
        is_short = MIN_FRAMES <= len(times) < WINDOW_FRAMES
        if is_short and self._first_marked_window(levels, len(times)) is not None:
            return float(times[0])
        return None

    def is_marked_throughout(self, speech: Samples, rate: int) -> bool:
        """Judges one segment as a whole, however short. It must be speech and nothing else."""
        levels, frames = _audible_levels(speech, rate)
        return len(frames) > 1 and bool(self._scores(levels, len(frames)) >= MIN_SCORE)

    def _first_marked_window(self, levels: Tensor, size: int) -> int | None:
        is_marked = self._agreements(levels, size) >= MIN_AGREEMENT
        if is_marked.any():  # the decoder costs far more
            is_marked &= self._scores(levels, size) >= MIN_SCORE
        return int(is_marked.nonzero()[0]) if is_marked.any() else None

    def _agreements(self, levels: Tensor, size: int) -> Tensor:
        """Returns each window's mean step at the edges. No edge counts for more than a decibel."""
        steps = (levels.diff(dim=0) * self._edges[:, None])[self._edges != 0]
        return (functional.avg_pool1d(steps, size, 1) * perth.UNIT_DB).clamp(-1, 1).mean(0)

    def _scores(self, levels: Tensor, size: int) -> Tensor:
        """Returns the decoder's score of each window: its branches' own, weighted by attention."""
        count = levels.shape[1]
        outputs = [
            _stretched(branch(_stretched(levels, int(count * stretch))), count)
            for branch, stretch in self._branches
        ]
        attention, scores = functional.avg_pool1d(torch.stack(outputs), size, 1).unbind(1)
        return (attention.softmax(0) * scores).sum(0)


def _stretched(frames: Tensor, count: int) -> Tensor:
    return functional.interpolate(frames[None], count, mode="linear", align_corners=True)[0]


def _audible_levels(samples: Samples, rate: int) -> tuple[Tensor, Tensor]:
    """Returns the levels of the frames that are not quiet, and those frames' indices."""
    spectrogram = perth.Spectrogram(rate)
    spectrum = spectrogram.of(torch.from_numpy(np.nan_to_num(samples).astype(np.float32)))
    # A Hann window passes 3/8 of the power, and these bins are one half of the spectrum.
    power = spectrum[: perth.BINS].abs().square().sum(0) * 16 / 3 / spectrogram.size**2
    frames = (10 * power.log10() > QUIET_DB).nonzero()[:, 0]
    return spectrogram.levels_of(spectrum)[:, frames], frames
