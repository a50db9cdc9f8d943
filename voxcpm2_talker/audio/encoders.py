"""Encodes speech that arrives in chunks, into a file or a pipe."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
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
    volume: float = 1.0
    in_wav: str = "pcm"  # one of RAW
    bit_rate: int | None = None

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
        self._encoding, self._source_rate, self._written = encoding, source_rate, 0
        self._stages = self._new_stages()
        self._writer = (_Compressed if encoding.format in CODECS else _Plain)(file, encoding)

    @property
    def only_copies(self) -> bool:
        return not self._stages and isinstance(self._writer, _Plain)

    @property
    def seconds(self) -> float:
        """Of the audio that has passed the stages."""
        return self._written / self._encoding.rate

    def write(self, samples: Samples) -> None:
        self._pass_on(np.ascontiguousarray(samples, np.float32), is_last=False)

    def settle(self) -> None:
        """Writes what the stages hold back. It leaves no seam where the audio has faded out."""
        self._pass_on(NOTHING, is_last=True)
        self._stages = self._new_stages()

    def close(self) -> None:
        self._pass_on(NOTHING, is_last=True)
        self._writer.close()

    def abandon(self) -> None:
        """Or FFmpeg, once it is collected, would write its ending to a file that has closed."""
        self._writer.release()

    def _new_stages(self) -> list[Callable[[Samples, bool], Samples]]:
        stages: list[Callable[[Samples, bool], Samples]] = []
        if self._encoding.speed != 1:
            stages.append(Stretcher(self._source_rate, self._encoding.speed))
        if self._encoding.rate != self._source_rate:
            stages.append(Resampler(self._source_rate, self._encoding.rate))
        return stages

    def _pass_on(self, samples: Samples, is_last: bool) -> None:
        for stage in self._stages:
            samples = stage(samples, is_last)
        if len(samples):
            self._writer.write(samples * self._encoding.volume)
            self._written += len(samples)


def _pcm(samples: Samples) -> Pcm:
    return (samples * 32768).round().clip(-32768, 32767).astype("<i2")


def _raw(samples: Samples, kind: str) -> bytes:
    if kind == "f32":
        return samples.clip(-1, 1).astype("<f4").tobytes()
    pcm = _pcm(samples)
    return (_g711_codes(kind)[pcm] if kind in G711 else pcm).tobytes()


@cache
def _g711_codes(kind: str) -> NDArray[np.uint8]:
    """The code of every 16-bit sample. Negative ones index it from its end."""
    import soundfile

    every = np.arange(1 << 16).astype(np.int16).clip(-32767)  # libsndfile negates them
    soundfile.write(codes := io.BytesIO(), every, TELEPHONE_RATE, G711[kind], format="RAW")
    return np.frombuffer(codes.getvalue(), np.uint8)


class _Plain:
    def __init__(self, file: IO[bytes], encoding: Encoding) -> None:
        self._file, self._encoding, self._size = file, encoding, 0
        self._kind = encoding.in_wav if encoding.format == "wav" else encoding.format
        if encoding.format == "wav":
            file.write(_wav_header(encoding, UNKNOWN_SIZE))

    def write(self, samples: Samples) -> None:
        self._size += self._file.write(_raw(samples, self._kind))

    def close(self) -> None:
        if self._encoding.format == "wav" and self._file.seekable():
            self._file.seek(0)
            self._file.write(_wav_header(self._encoding, self._size))

    def release(self) -> None:
        pass


def _wav_header(encoding: Encoding, size: int) -> bytes:
    """Past 4 GiB the sizes stay unknown, and a reader goes on to the end of the file."""
    whole, data = min(size + 36, UNKNOWN_SIZE), min(size, UNKNOWN_SIZE)
    (tag, width), rate = RAW[encoding.in_wav], encoding.rate
    layout = struct.pack("<IHHIIHH", 16, tag, 1, rate, width * rate, width, 8 * width)
    return struct.pack("<4sI8s20s4sI", b"RIFF", whole, b"WAVEfmt ", layout, b"data", data)


class _Compressed:
    def __init__(self, file: IO[bytes], encoding: Encoding) -> None:
        import av

        container, options, codec = CODECS[encoding.format]
        options = options | {"flush_packets": "1"}
        self._container = av.open(file, "w", format=container, container_options=options)
        bit_rate = encoding.bit_rate or round(BITS_A_SAMPLE * encoding.rate)
        self._stream: Any = self._container.add_stream(
            codec, encoding.rate, layout="mono", bit_rate=bit_rate
        )
        self._rate, self._written = encoding.rate, 0

    def write(self, samples: Samples) -> None:
        import av

        frame = av.AudioFrame.from_ndarray(_pcm(samples)[None], format="s16", layout="mono")
        frame.sample_rate, frame.pts = self._rate, self._written
        self._written += len(samples)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()

    def release(self) -> None:
        import av

        with suppress(OSError, av.FFmpegError):
            self._container.close()
