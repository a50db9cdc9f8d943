"""Clips in the forms that people have them."""

import io
import subprocess
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import soundfile

from tests.oracle import LOW
from voxcpm2_talker.audio.clips import read_clip


def speech(rate, seconds=None):
    samples = read_clip(LOW, rate)
    return samples if seconds is None else np.resize(samples, round(seconds * rate))


def hiss(rate, seconds, level=0.03):
    return np.random.default_rng(0).normal(0, level, round(seconds * rate)).astype(np.float32)


def written(samples, rate, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


class Pipe:
    """A file that cannot seek, as in a live recording, so that the header lacks the length."""

    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data
        return len(data)

    def getvalue(self):
        return bytes(self.data)


def recorded(format, codec, rate=48_000, layout="mono", seconds=None, live=False, **options):
    settings = {"bit_rate": options.pop("bit_rate")} if "bit_rate" in options else {}
    file, samples = Pipe() if live else io.BytesIO(), speech(rate, seconds)
    channels = np.tile(samples, (len(av.AudioLayout(layout).channels), 1))
    with av.open(file, "w", format, options=options) as container:
        stream = container.add_stream(codec, rate, layout=layout, **settings)
        frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def phone_m4a(**options):
    return recorded("ipod", "aac", 44_100, **options)


def browser_webm(**options):
    return recorded("webm", "libopus", live=True, **options)


def nan_wav():
    return written(np.full(32_000, np.nan), 16_000, subtype="FLOAT")


@contextmanager
def piped(path):
    """Yields the path of a pipe that gives a file's bytes, as a shell's `<(cat FILE)` does."""
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        yield Path(f"/dev/fd/{cat.stdout.fileno()}")
