"""A file's samples. The content decides its format, never its name or its MIME type."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.audio.limits import MAX_SECONDS, check_format
from voxcpm2_talker.errors import RequestError

Decoded = tuple[NDArray[np.float32], int]  # [frames] or [frames, channels], and the rate

# FFmpeg also knows playlists, which name other files and hosts. It may open none of them.
FFMPEG_OPTIONS = {
    "format_whitelist": "mov,matroska,aac,ogg,mp3,wav,flac,caf,aiff,amr,asf",
    "protocol_whitelist": "none",
}


def decode(file: BinaryIO) -> Decoded:
    """Stops just past the limit on length, since a small file can unpack to hours."""
    decoded = with_libsndfile(file)
    if decoded is not None and len(decoded[0]):
        return decoded
    file.seek(0)
    return _with_ffmpeg(file)


def with_libsndfile(file: BinaryIO) -> Decoded | None:
    """It comes first because the authors read clips with it. None if it cannot read this one."""
    import soundfile

    try:
        with soundfile.SoundFile(file) as sound:
            check_format(sound.samplerate, sound.channels)
            # In one read, since soundfile seeks between reads, which leaves a click in an mp3.
            return sound.read(MAX_SECONDS * sound.samplerate + 1, "float32"), sound.samplerate
    except soundfile.LibsndfileError:
        return None


def _with_ffmpeg(file: BinaryIO) -> Decoded:
    import av

    try:
        with av.open(file, "r", options=FFMPEG_OPTIONS, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise RequestError("ref_audio has no audio track")
            return _join(container.decode(audio=0), av.AudioResampler("fltp"))
    except RequestError:
        raise
    except (av.FFmpegError, ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RequestError(
            f"ref_audio cannot be decoded as wav, flac, mp3, ogg, m4a or webm: {cause}"
        ) from error


def _join(frames: Any, to_float: Any) -> Decoded:
    pieces: list[NDArray[np.float32]] = []
    length = rate = 0
    for frame in frames:
        check_format(frame.sample_rate, len(frame.layout.channels))
        if rate and frame.sample_rate != rate:
            raise RequestError("ref_audio changes its sample rate midway")
        rate, length = frame.sample_rate, length + frame.samples
        pieces += [piece.to_ndarray().mean(axis=0) for piece in to_float.resample(frame)]
        if length > MAX_SECONDS * rate:
            break
    if not length:
        raise RequestError("ref_audio holds no samples")
    return np.concatenate(pieces), rate
