"""Turns a wav that has outgrown its 32-bit sizes into RF64.

Many players refuse RF64, and a file's length is known only at its end, so each begins as plain wav.
"""

import os
import struct
from typing import BinaryIO

from voxcpm2_talker.audio.tags import WAV_TAG

MAX_WAV_BYTES = 2**32 - 1
WAV_HEADER = struct.Struct("<12x24s8x")  # libsndfile's for 16 bits, around the format chunk
RF64_HEADER = struct.Struct("<4si8sIQQQI24s4si")
BLOCK_BYTES = 1 << 22


def widen_if_too_large(file: BinaryIO) -> None:
    """Rewrites a finished and tagged mono wav of 16 bits in place, if it is over 4 GiB."""
    size = file.seek(0, os.SEEK_END)
    if size <= MAX_WAV_BYTES:
        return
    file.seek(0)
    (format_chunk,) = WAV_HEADER.unpack(file.read(WAV_HEADER.size))
    growth = RF64_HEADER.size - WAV_HEADER.size
    for start in reversed(range(WAV_HEADER.size, size, BLOCK_BYTES)):
        file.seek(start)
        block = file.read(min(BLOCK_BYTES, size - start))
        file.seek(start + growth)
        file.write(block)
    data = size - WAV_HEADER.size - len(WAV_TAG)
    ds64 = 28, size + growth - 8, data, data // 2, 0  # its size, the three sizes, and no table
    file.seek(0)
    file.write(RF64_HEADER.pack(b"RF64", -1, b"WAVEds64", *ds64, format_chunk, b"data", -1))
    file.flush()
