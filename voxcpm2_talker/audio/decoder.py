"""Decodes a clip with FFmpeg. The content decides its format, never its name or its MIME type."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from voxcpm2_talker.audio.downmix import Block, Samples, downmix
from voxcpm2_talker.audio.limits import check_format
from voxcpm2_talker.errors import RequestError

# FFmpeg also knows playlists, which name other files and hosts. It may open none of them.
FFMPEG_OPTIONS = {
    "format_whitelist": (
        "mov,matroska,aac,ogg,mp3,wav,flac,caf,aiff,amr,asf,au,w64,nistsphere,voc,ircam,avr,pvf"
    ),
    "protocol_whitelist": "none",
    # It searches a wav's samples for other formats. In 32 packets that takes longer than decoding.
    "max_probe_packets": "2",
}
# What does not decode in these is no audio: the tags and covers between joined mp3 files, or the
# part of a sample at which a wav was cut.
WITH_STRAY_BYTES = ("mp3", "wav")
WITH_EXACT_LENGTH = ("mov", "flac")  # of other formats, FFmpeg may estimate it
BLOCK_SAMPLES = 1 << 17


def decode(file: BinaryIO) -> tuple[Samples, int]:
    """Returns a seekable file's mono samples, and their rate."""
    with decoding_errors():
        rate = _rate_of(file)
        return downmix(lambda: read_blocks(file), rate), rate


@contextmanager
def decoding_errors() -> Iterator[None]:
    """Turns the errors of `read_header` and `read_blocks` into a `RequestError`."""
    import av

    try:
        yield
    except RequestError:
        raise
    except (av.FFmpegError, ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, av.InvalidDataError):
            cause = "it is cut short, damaged or in another format"
        raise RequestError(
            f"ref_audio cannot be decoded as wav, flac, mp3, ogg, m4a or webm: {cause}"
        ) from error


def read_header(file: BinaryIO) -> tuple[int, float]:
    """Returns a file's sample rate, and its length in seconds, or 0 if it does not state one."""
    rate = _rate_of(file)
    with _open(file) as container:
        track = container.streams.audio[0]
        is_stated = container.format.name.startswith(WITH_EXACT_LENGTH) and track.duration
        return rate, float(track.duration * track.time_base) if is_stated else 0


def read_blocks(file: BinaryIO) -> Generator[Block, None, None]:
    """Yields a file's samples in blocks that are large enough for numpy to be efficient."""
    parts: list[Block] = []
    size = 0
    with closing(_blocks(file)) as blocks:
        for part in blocks:
            parts.append(part)
            size += part.size
            if size >= BLOCK_SAMPLES:
                yield np.concatenate(parts)
                parts.clear()
                size = 0
    if parts:
        yield np.concatenate(parts)


def _rate_of(file: BinaryIO) -> int:
    with closing(_frames(file)) as frames:
        return int(_first(frames).sample_rate)


def _blocks(file: BinaryIO) -> Generator[Block, None, None]:
    with closing(_frames(file)) as frames:
        first = _first(frames)
        rate, channels = _format_of(first)
        to_float = _float_converter(first)
        for frame in chain([first], frames):
            if _format_of(frame) != (rate, channels):
                raise RequestError("ref_audio changes its sample rate or its channels midway")
            to_float.push(frame)
            yield np.asarray(to_float.pull().to_ndarray(), np.float32).reshape(-1, channels)


def _float_converter(first: Any) -> Any:
    """Builds a filter that gives floats.

    PyAV's `AudioResampler` would leave a thread for each core behind, until it is collected.
    """
    import av.filter

    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_abuffer(
        sample_rate=first.sample_rate,
        format=first.format.name,
        layout=first.layout.name,
        time_base=Fraction(1, first.sample_rate),
    )
    graph.link_nodes(source, graph.add("aformat", "flt"), graph.add("abuffersink")).configure()
    return graph


def _open(file: BinaryIO) -> Any:
    import av

    # Before version 19, a tag that is not UTF-8 would be an error.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    file.seek(0)
    return av.open(file, "r", options=FFMPEG_OPTIONS, **lenient)


def _frames(file: BinaryIO) -> Generator[Any, None, None]:
    import av

    with _open(file) as container:
        if not container.streams.audio:
            raise RequestError("ref_audio has no audio track")
        for packet in container.demux(audio=0):
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                if container.format.name not in WITH_STRAY_BYTES:
                    raise


def _first(frames: Iterator[Any]) -> Any:
    frame = next(frames, None)
    if frame is None:
        raise RequestError("ref_audio holds no samples")
    check_format(*_format_of(frame))
    return frame


def _format_of(frame: Any) -> tuple[int, int]:
    return frame.sample_rate, frame.layout.nb_channels
