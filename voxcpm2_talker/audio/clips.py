"""A user's clip, as mono samples at the model's rate."""

import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.audio.decoders import Decoded, decode
from voxcpm2_talker.audio.limits import MAX_SECONDS, check_format
from voxcpm2_talker.errors import RequestError

Samples = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class EncodedClip:
    """A clip that has been through the model's encoder, as [patches, patch_size, feat_dim]."""

    reference: NDArray[np.float32]
    continuation: NDArray[np.float32]


# A file, a file's bytes, or samples ([frames] or [frames, channels]) with their rate.
Clip = str | os.PathLike[str] | bytes | tuple[NDArray[Any], int] | EncodedClip


def read_clip(clip: Clip, rate: int) -> Samples:
    samples, own_rate = read_at_own_rate(clip)
    return samples if own_rate == rate else _resample(samples, own_rate, rate)


def read_at_own_rate(clip: Clip) -> tuple[Samples, int]:
    if isinstance(clip, EncodedClip):
        raise RequestError("a precomputed voice has no samples")
    array, rate = clip if isinstance(clip, tuple) else _read_file(clip)
    samples = _mono(np.asarray(array), rate)
    if not len(samples):
        raise RequestError("ref_audio holds no samples")
    if not np.isfinite(samples).all():
        raise RequestError("ref_audio holds NaN or infinite samples")
    return samples, rate


def _read_file(clip: str | os.PathLike[str] | bytes) -> Decoded:
    if isinstance(clip, bytes):
        return decode(io.BytesIO(clip))
    try:
        # By its descriptor the file has no name, so no decoder can go by the ending.
        with Path(clip).open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
            return decode(file if file.seekable() else io.BytesIO(file.read()))
    except RequestError:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise RequestError(f"ref_audio cannot be read: {error}") from error


def _mono(array: NDArray[Any], rate: int) -> Samples:
    if array.dtype.kind != "f":
        raise RequestError(f"ref_audio samples must be floats from -1 to 1, not {array.dtype}")
    if array.ndim not in (1, 2):
        raise RequestError(f"ref_audio must be [frames] or [frames, channels], not {array.shape}")
    check_format(rate, array.shape[1] if array.ndim == 2 else 1)
    if len(array) > MAX_SECONDS * rate:
        raise RequestError(f"ref_audio is longer than the limit of {MAX_SECONDS} seconds")
    samples = array.astype(np.float32)
    return samples.mean(axis=1) if samples.ndim == 2 else samples


def _resample(samples: Samples, source: int, target: int) -> Samples:
    """The filter and the rounding of the length are librosa's, which the authors use."""
    import soxr

    length = math.ceil(len(samples) * (target / source))
    resampled: Samples = soxr.resample(samples, source, target, quality="HQ")[:length]
    return np.pad(resampled, (0, length - len(resampled)))
