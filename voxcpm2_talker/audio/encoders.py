"""Encodes speech that arrives in chunks, into a file or a pipe."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.stages import NOTHING, Resampler, Stretcher
from voxcpm2_talker.errors import RequestError

Pcm = NDArray[np.int16]

MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
# FFmpeg's container, its options, and the codec. An Ogg page would wait for a second of audio.
CODECS: dict[str, tuple[str, dict[str, str], str]] = {
    "mp3": ("mp3", {"id3v2_version": "0"}, "libmp3lame"),
    "opus": ("ogg", {"page_duration": "60000"}, "libopus"),
    "aac": ("adts", {}, "aac"),
    "flac": ("flac", {"metadata_header_padding": "0"}, "flac"),
}
RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)
OPUS_RATES = (8000, 16000, 24000, 48000)
BITS_A_SAMPLE = 8 / 3  # 128 kbit/s at 48 kHz
UNKNOWN_SIZE = 0xFFFFFFFF


@dataclass(frozen=True)
class Encoding:
    format: str
    rate: int
    speed: float = 1.0

    def __post_init__(self) -> None:
        if self.rate not in (rates := OPUS_RATES if self.format == "opus" else RATES):
            raise RequestError(
                f"sample_rate={self.rate} is not supported for {self.format}; "
                f"supported rates: {', '.join(map(str, rates))}"
            )

    @property
    def media_type(self) -> str:
        return MEDIA_TYPES[self.format]


class Pipe(io.BytesIO):
    """A file that cannot seek, so an encoder never goes back to bytes that have left."""

    def seekable(self) -> bool:
        return False

    def drain(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class Encoder:
    """If the file can seek, its header states the length once the encoder is closed."""

    def __init__(self, file: IO[bytes], encoding: Encoding, source_rate: int) -> None:
        self._stages: list[Callable[[Samples, bool], Samples]] = []
        if encoding.speed != 1:
            self._stages.append(Stretcher(source_rate, encoding.speed))
        if encoding.rate != source_rate:
            self._stages.append(Resampler(source_rate, encoding.rate))
        self._writer = (_Compressed if encoding.format in CODECS else _Plain)(file, encoding)

    @property
    def only_copies(self) -> bool:
        return not self._stages and isinstance(self._writer, _Plain)

    def write(self, samples: Samples) -> None:
        self._pass_on(np.ascontiguousarray(samples, np.float32), is_last=False)

    def close(self) -> None:
        self._pass_on(NOTHING, is_last=True)
        self._writer.close()

    def abandon(self) -> None:
        """Or FFmpeg, once it is collected, would write its ending to a file that has closed."""
        self._writer.release()

    def _pass_on(self, samples: Samples, is_last: bool) -> None:
        for stage in self._stages:
            samples = stage(samples, is_last)
        if len(samples):
            self._writer.write((samples * 32768).round().clip(-32768, 32767).astype("<i2"))


class _Plain:
    def __init__(self, file: IO[bytes], encoding: Encoding) -> None:
        self._file, self._encoding, self._size = file, encoding, 0
        if encoding.format == "wav":
            file.write(_wav_header(encoding.rate, UNKNOWN_SIZE))

    def write(self, pcm: Pcm) -> None:
        self._size += self._file.write(pcm.tobytes())

    def close(self) -> None:
        if self._encoding.format == "wav" and self._file.seekable():
            self._file.seek(0)
            self._file.write(_wav_header(self._encoding.rate, self._size))

    def release(self) -> None:
        pass


def _wav_header(rate: int, size: int) -> bytes:
    """Past 4 GiB the sizes stay unknown, and a reader goes on to the end of the file."""
    whole, data = min(size + 36, UNKNOWN_SIZE), min(size, UNKNOWN_SIZE)
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return struct.pack("<4sI8s20s4sI", b"RIFF", whole, b"WAVEfmt ", layout, b"data", data)


class _Compressed:
    def __init__(self, file: IO[bytes], encoding: Encoding) -> None:
        import av

        container, options, codec = CODECS[encoding.format]
        options = options | {"flush_packets": "1"}
        self._container = av.open(file, "w", format=container, container_options=options)
        bit_rate = round(BITS_A_SAMPLE * encoding.rate)
        self._stream: Any = self._container.add_stream(
            codec, encoding.rate, layout="mono", bit_rate=bit_rate
        )
        self._rate, self._written = encoding.rate, 0

    def write(self, pcm: Pcm) -> None:
        import av

        frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
        frame.sample_rate, frame.pts = self._rate, self._written
        self._written += len(pcm)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()

    def release(self) -> None:
        import av

        with suppress(OSError, av.FFmpegError):
            self._container.close()
