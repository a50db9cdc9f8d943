"""Reads a user's clip as mono samples at the model's rate."""

import io
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.audio.decoder import decode
from voxcpm2_talker.audio.downmix import Block, downmix
from voxcpm2_talker.audio.downmix import Samples as Samples
from voxcpm2_talker.audio.limits import MAX_CHANNELS, check_format
from voxcpm2_talker.audio.opening import open_audio
from voxcpm2_talker.errors import RequestError

BLOCK_FRAMES = 1 << 16
INT16_SCALE = np.float32(32768)
SILENT_PEAK = 2e-4  # -74 dB, above the dither of 16 bits


@dataclass(frozen=True, eq=False)
class EncodedClip:
    """A clip that has been through the model's encoder, as [patches, patch_size, feat_dim]."""

    reference: NDArray[np.float32]
    continuation: NDArray[np.float32]


# A file, a file's bytes, or samples with their rate.
Clip = str | os.PathLike[str] | bytes | io.BytesIO | tuple[NDArray[Any], int] | EncodedClip


def read_clip(clip: Clip, rate: int) -> Samples:
    samples, own_rate = read_at_own_rate(clip)
    return samples if own_rate == rate else _resample(samples, own_rate, rate)


def read_at_own_rate(clip: Clip) -> tuple[Samples, int]:
    if isinstance(clip, EncodedClip):
        raise RequestError("a precomputed voice has no samples")
    if isinstance(clip, tuple):
        return _read_array(np.asarray(clip[0]), clip[1])
    samples, rate = _read_file(clip.getvalue() if isinstance(clip, io.BytesIO) else clip)
    check_audible(samples)
    return samples, rate


def check_audible(samples: Samples) -> None:
    """Refuses a silent clip, with which the model would speak in its default voice."""
    if samples.max() - samples.min() < 2 * SILENT_PEAK:
        raise RequestError("ref_audio is silent, so it has no voice to clone")


def _read_file(clip: str | os.PathLike[str] | bytes) -> tuple[Samples, int]:
    if isinstance(clip, bytes):
        return decode(io.BytesIO(clip))
    try:
        with open_audio(Path(clip)) as file:
            return decode(file)
    except RequestError:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise RequestError(f"ref_audio cannot be read: {error}") from error


def _read_array(array: NDArray[Any], rate: int) -> tuple[Samples, int]:
    is_int16 = array.dtype.kind == "i" and array.dtype.itemsize == 2
    if array.dtype.kind != "f" and not is_int16:  # other integers have no one full scale
        raise RequestError(
            f"ref_audio samples must be floats from -1 to 1, or int16, not {array.dtype}"
        )
    if array.ndim not in (1, 2):
        raise RequestError(f"ref_audio must be [frames] or [frames, channels], not {array.shape}")
    frames = array if array.ndim == 2 else array[:, None]
    if 1 <= len(frames) <= MAX_CHANNELS < frames.shape[1]:  # as torchaudio and librosa give it
        frames = frames.T
    check_format(rate, frames.shape[1])
    if not len(frames):
        raise RequestError("ref_audio holds no samples")

    def blocks() -> Iterator[Block]:
        for start in range(0, len(frames), BLOCK_FRAMES):
            block = frames[start : start + BLOCK_FRAMES].astype(np.float32)
            yield block / INT16_SCALE if is_int16 else block

    return downmix(blocks, int(rate)), rate


def _resample(samples: Samples, source: int, target: int) -> Samples:
    """Resamples with librosa's filter and rounding of the length, which the authors use."""
    import soxr

    length = math.ceil(len(samples) * (target / source))
    resampled: Samples = soxr.resample(samples, source, target, quality="HQ")[:length]
    return np.pad(resampled, (0, length - len(resampled)))
