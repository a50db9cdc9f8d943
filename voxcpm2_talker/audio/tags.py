"""The tag that says that a file's audio is AI-generated.

It is a comment, the one field that every format has and every player shows. It ends in IPTC's
digital source type for the output of a trained model, which programs can search for.
"""

import os
import struct
from typing import IO

SOURCE_TYPE = "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"
COMMENT = f"AI-generated audio. {SOURCE_TYPE}"
UNKNOWN_SIZE = 0xFFFFFFFF


def _riff_chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack("<4sI", name, len(body)) + body + bytes(len(body) % 2)


# It follows the samples, so that they still begin at byte 44.
WAV_TAG = _riff_chunk(b"LIST", b"INFO" + _riff_chunk(b"ICMT", COMMENT.encode() + b"\0"))


def append_wav_tag(file: IO[bytes]) -> None:
    """Adds the tag to a finished wav that can seek, and corrects the size in its header."""
    size = file.seek(0, os.SEEK_END)
    size += file.write(bytes(size % 2) + WAV_TAG)
    file.seek(len(b"RIFF"))
    file.write(struct.pack("<I", min(size - 8, UNKNOWN_SIZE)))
    file.flush()
