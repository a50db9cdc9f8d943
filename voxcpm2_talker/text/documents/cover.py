"""Converts a book's cover to a format that an audiobook can hold."""

import io

import av

KEPT = (b"\xff\xd8", b"\x89PNG")
# FFmpeg is told the format. Left to find it, it would also follow a playlist to other files.
FORMATS = {b"RIFF": "webp_pipe", b"GIF8": "gif", b"BM": "bmp_pipe"}
MAX_PIXELS = 40_000_000


def as_jpeg_or_png(picture: bytes) -> bytes | None:
    """Returns a JPEG or PNG as it is, a WebP, GIF or BMP as a JPEG, and None for anything else."""
    if picture.startswith(KEPT):
        return picture
    kind = next((name for start, name in FORMATS.items() if picture.startswith(start)), None)
    if kind is None:
        return None
    limit = {"max_pixels": str(MAX_PIXELS)}
    try:
        with av.open(io.BytesIO(picture), "r", format=kind, options=limit) as file:
            file.streams.video[0].codec_context.options = limit
            frame = next(file.decode(video=0), None)
            return None if frame is None else _jpeg(frame)
    except av.FFmpegError:
        return None


def _jpeg(frame: av.VideoFrame) -> bytes:
    encoder = av.VideoCodecContext.create("mjpeg", "w")
    encoder.width = frame.width
    encoder.height = frame.height
    encoder.pix_fmt = "yuvj420p"
    encoder.options = {"qmax": "3"}
    packets = [*encoder.encode(frame.reformat(format="yuvj420p")), *encoder.encode(None)]
    return b"".join(map(bytes, packets))
