"""Encodes speech that arrives in chunks, into a file or a pipe."""

import io
import struct
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.limits import OUTPUT_RATES
from voxcpm2_talker.audio.tags import COMMENT, UNKNOWN_SIZE, append_wav_tag
from voxcpm2_talker.errors import RequestError

Pcm = NDArray[np.int16]

MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
    "mulaw": "audio/PCMU",
    "alaw": "audio/PCMA",
    "f32": "application/octet-stream",
}
# The formats that are nothing but samples, each with its tag and its bytes in a wav.
RAW = {"pcm": (1, 2), "f32": (3, 4), "alaw": (6, 1), "mulaw": (7, 1)}
G711 = {"mulaw": "ULAW", "alaw": "ALAW"}
TELEPHONE_RATE = 8000
# FFmpeg's container, its options, and the codec. An Ogg page would wait for a second of audio.
CODECS: dict[str, tuple[str, dict[str, str], str]] = {
    "mp3": ("mp3", {"id3v2_version": "3"}, "libmp3lame"),
    "opus": ("ogg", {"page_duration": "60000"}, "libopus"),
    "aac": ("adts", {"write_id3v2": "1"}, "aac"),
    "flac": ("flac", {"metadata_header_padding": "0"}, "flac"),
}
OPUS_RATES = (8000, 16000, 24000, 48000)
BITS_A_SAMPLE = 8 / 3  # 128 kbit/s at 48 kHz


@dataclass(frozen=True)
class Encoding:
    """A reply's format, and the rate of the samples that go into it."""

    format: str
    rate: int
    in_wav: str = "pcm"  # one of RAW
    bit_rate: int | None = None
    tags_wav: bool = True  # if it is whole. A stream's player would take any tag for samples

    def __post_init__(self) -> None:
        rates = OPUS_RATES if self.format == "opus" else OUTPUT_RATES
        if self.rate not in rates:
            raise RequestError(
                f"sample_rate={self.rate} is not supported for {self.format}; "
                f"supported rates: {', '.join(map(str, rates))}"
            )

    @property
    def is_compressed(self) -> bool:
        return self.format in CODECS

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
    """Writes samples in a format. If the file can seek, `close` puts the length in its header."""

    def __init__(self, file: IO[bytes], encoding: Encoding) -> None:
        self._writer = (_Compressed if encoding.is_compressed else _Plain)(file, encoding)

    def write(self, samples: Samples) -> None:
        if len(samples):
            self._writer.write(samples)

    def close(self) -> None:
        self._writer.close()

    def abandon(self) -> None:
        """Frees the codec. FFmpeg would otherwise write its ending later, to a closed file."""
        self._writer.release()


def _pcm(samples: Samples) -> Pcm:
    return (samples * 32768).round().clip(-32768, 32767).astype("<i2")


def _raw(samples: Samples, kind: str) -> bytes:
    if kind == "f32":
        return samples.clip(-1, 1).astype("<f4").tobytes()
    pcm = _pcm(samples)
    return (_g711_codes(kind)[pcm] if kind in G711 else pcm).tobytes()


@cache
def _g711_codes(kind: str) -> NDArray[np.uint8]:
    """Returns the code of every 16-bit sample. Negative samples index the table from its end."""
    import soundfile

    every = np.arange(1 << 16).astype(np.int16).clip(-32767)  # libsndfile negates them
    soundfile.write(codes := io.BytesIO(), every, TELEPHONE_RATE, G711[kind], format="RAW")
    return np.frombuffer(codes.getvalue(), np.uint8)


class _Plain:
    def __init__(self, file: IO[bytes], encoding: Encoding) -> None:
        self._file = file
        self._encoding = encoding
        self._size = 0
        self._kind = encoding.in_wav if encoding.format == "wav" else encoding.format
        if encoding.format == "wav":
            file.write(_wav_header(encoding, UNKNOWN_SIZE))

    def write(self, samples: Samples) -> None:
        self._size += self._file.write(_raw(samples, self._kind))

    def close(self) -> None:
        if self._encoding.format == "wav" and self._file.seekable():
            self._file.seek(0)
            self._file.write(_wav_header(self._encoding, self._size))
            if self._encoding.tags_wav:
                append_wav_tag(self._file)

    def release(self) -> None:
        pass


def _wav_header(encoding: Encoding, size: int) -> bytes:
    """Builds the header. Past 4 GiB the sizes stay unknown, and readers go on to the file's end."""
    whole = min(size + 36, UNKNOWN_SIZE)
    data = min(size, UNKNOWN_SIZE)
    tag, width = RAW[encoding.in_wav]
    rate = encoding.rate
    layout = struct.pack("<IHHIIHH", 16, tag, 1, rate, width * rate, width, 8 * width)
    return struct.pack("<4sI8s20s4sI", b"RIFF", whole, b"WAVEfmt ", layout, b"data", data)


class _Compressed:
    def __init__(self, file: IO[bytes], encoding: Encoding) -> None:
        import av

        container, options, codec = CODECS[encoding.format]
        options = options | {"flush_packets": "1"}
        self._container = av.open(file, "w", format=container, container_options=options)
        self._container.metadata["comment"] = COMMENT
        bit_rate = encoding.bit_rate or round(BITS_A_SAMPLE * encoding.rate)
        self._stream: Any = self._container.add_stream(
            codec, encoding.rate, layout="mono", bit_rate=bit_rate
        )
        self._rate = encoding.rate
        self._written = 0

    def write(self, samples: Samples) -> None:
        import av

        frame = av.AudioFrame.from_ndarray(_pcm(samples)[None], format="s16", layout="mono")
        frame.sample_rate = self._rate
        frame.pts = self._written
        self._written += len(samples)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()

    def release(self) -> None:
        import av

        with suppress(OSError, av.FFmpegError):
            self._container.close()
