"""A user's clip, as mono samples at the model's rate."""

import io
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.errors import RequestError

Samples = NDArray[np.float32]
# A file, a file's bytes, or samples ([frames] or [frames, channels]) with their rate.
Clip = str | os.PathLike[str] | bytes | tuple[NDArray[Any], int]

MAX_SECONDS = 60
RATES = range(4_000, 192_001)
MAX_CHANNELS = 8


def read_clip(clip: Clip, rate: int) -> Samples:
    array, own_rate = clip if isinstance(clip, tuple) else _decode(_bytes(clip))
    samples = _mono(np.asarray(array), own_rate)
    if not len(samples):
        raise RequestError("ref_audio holds no samples")
    if not np.isfinite(samples).all():
        raise RequestError("ref_audio holds NaN or infinite samples")
    return samples if own_rate == rate else _resample(samples, own_rate, rate)


def _bytes(clip: str | os.PathLike[str] | bytes) -> bytes:
    if isinstance(clip, bytes):
        return clip
    try:
        return Path(clip).read_bytes()
    except (OSError, ValueError, TypeError) as error:
        raise RequestError(f"ref_audio cannot be read: {error}") from error


def _decode(data: bytes) -> tuple[Samples, int]:
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            _check_format(file.samplerate, file.channels)
            # Bounded, since a small file can unpack to hours. In one read, since soundfile seeks
            # between reads, which leaves a click in an mp3.
            return file.read(MAX_SECONDS * file.samplerate + 1, "float32"), file.samplerate
    except soundfile.LibsndfileError as error:
        raise RequestError(
            f"ref_audio cannot be decoded as wav, flac, mp3 or ogg: {error.error_string}"
        ) from error


def _mono(array: NDArray[Any], rate: int) -> Samples:
    if array.dtype.kind != "f":
        raise RequestError(f"ref_audio samples must be floats from -1 to 1, not {array.dtype}")
    if array.ndim not in (1, 2):
        raise RequestError(f"ref_audio must be [frames] or [frames, channels], not {array.shape}")
    _check_format(rate, array.shape[1] if array.ndim == 2 else 1)
    if len(array) > MAX_SECONDS * rate:
        raise RequestError(f"ref_audio is longer than the limit of {MAX_SECONDS} seconds")
    samples = array.astype(np.float32)
    return samples.mean(axis=1) if samples.ndim == 2 else samples


def _check_format(rate: int, channels: int) -> None:
    if rate not in RATES:
        raise RequestError(f"ref_audio's rate, {rate} Hz, is not from {RATES[0]} to {RATES[-1]}")
    if not 1 <= channels <= MAX_CHANNELS:
        raise RequestError(f"ref_audio has {channels} channels; the limit is {MAX_CHANNELS}")


def _resample(samples: Samples, source: int, target: int) -> Samples:
    """The filter and the rounding of the length are librosa's, which the authors use."""
    import soxr

    length = math.ceil(len(samples) * (target / source))
    resampled: Samples = soxr.resample(samples, source, target, quality="HQ")[:length]
    return np.pad(resampled, (0, length - len(resampled)))
