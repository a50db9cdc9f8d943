"""Writes an audiobook in MPEG-4, with its chapters, title and cover."""

import io
from fractions import Fraction
from typing import IO, Any

import av

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.tags import COMMENT
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text.documents.document import Document

BIT_RATE = 64_000


class M4bWriter:
    def __init__(self, file: IO[bytes], rate: int, document: Document) -> None:
        self._container: Any = av.open(file, "w", "mp4", container_options={"brand": "M4B "})
        self._stream = self._container.add_stream("aac", rate, layout="mono", bit_rate=BIT_RATE)
        self._rate = rate
        self._written = 0
        self._starts: list[tuple[int, str]] = []
        tags = {"title": document.title, "album": document.title, "artist": document.author}
        tags |= {"genre": "Audiobook", "media_type": "2", "comment": COMMENT}
        self._container.metadata.update({name: text for name, text in tags.items() if text})
        if document.cover:
            self._add_cover(document.cover)

    def _add_cover(self, picture: bytes) -> None:
        codec, width, height = describe_cover(picture)
        stream = self._container.add_stream(codec, width=width, height=height)
        stream.pix_fmt = "rgb24" if codec == "png" else "yuvj420p"
        stream.disposition = av.stream.Disposition.attached_pic
        packet = av.Packet(picture)
        packet.stream = stream
        packet.pts = packet.dts = 0
        self._container.mux(packet)

    def begin_chapter(self, title: str) -> None:
        self._starts.append((self._written if self._starts else 0, title))

    def write(self, samples: Samples) -> None:
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples[None].clip(-1, 1), "fltp", "mono")
            frame.sample_rate = self._rate
            frame.pts = self._written
            self._written += len(samples)
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode(None))
        ends = [*(start for start, _ in self._starts[1:]), self._written]
        base = {"time_base": Fraction(1, self._rate)}
        self._container.set_chapters(
            [
                base | {"id": index, "start": start, "end": end, "metadata": {"title": title}}
                for index, ((start, title), end) in enumerate(zip(self._starts, ends, strict=False))
            ]
        )
        self._container.close()


def describe_cover(picture: bytes) -> tuple[str, int, int]:
    """Returns the picture's codec, width and height, or refuses one that is no JPEG or PNG."""
    kind = "png_pipe" if picture.startswith(b"\x89PNG") else "jpeg_pipe"
    try:
        with av.open(io.BytesIO(picture), "r", format=kind) as file:
            context = file.streams.video[0].codec_context
            if context.width:
                return context.name, context.width, context.height
    except (av.FFmpegError, IndexError) as error:
        raise RequestError(f"the cover is no JPEG or PNG: {error}") from error
    raise RequestError("the cover is no JPEG or PNG")
