"""Decodes a clip with FFmpeg. The content decides its format, never its name or its MIME type."""

from collections.abc import Generator, Iterator
from contextlib import closing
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


def decode(file: BinaryIO) -> tuple[Samples, int]:
    """Returns a seekable file's mono samples, and their rate."""
    import av

    try:
        with closing(_frames(file)) as frames:
            rate: int = _first(frames).sample_rate
        return downmix(lambda: _blocks(file), rate), rate
    except RequestError:
        raise
    except (av.FFmpegError, ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RequestError(
            f"ref_audio cannot be decoded as wav, flac, mp3, ogg, m4a or webm: {cause}"
        ) from error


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


def _frames(file: BinaryIO) -> Generator[Any, None, None]:
    import av

    # Before version 19, a tag that is not UTF-8 would be an error.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    file.seek(0)
    with av.open(file, "r", options=FFMPEG_OPTIONS, **lenient) as container:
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
