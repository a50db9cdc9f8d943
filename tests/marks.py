"""Real speech for the watermark's tests, and one marker and detector for all of them."""

import asyncio
from functools import cache

import numpy as np
import soundfile
import soxr

from tests.oracle import LOW
from voxcpm2_talker.audio.watermark.detector import Detector
from voxcpm2_talker.audio.watermark.marker import SegmentMarker, Watermarker

detector = cache(Detector)
watermarker = cache(Watermarker)


def spoken(rate):
    samples, own_rate = soundfile.read(LOW, dtype="float32")
    return soxr.resample(samples, own_rate, rate)


def marked(samples, rate, cuts=()):
    """Returns the marked samples, which the marker gets in chunks that end at `cuts`."""

    async def mark():
        marker = SegmentMarker(watermarker(), rate)
        chunks = [await marker(chunk, False) for chunk in np.split(samples, cuts)]
        return np.concatenate([*chunks, await marker(samples[:0], True)])

    return asyncio.run(mark())


def is_found(samples, rate):
    return detector().find([samples], rate) is not None


def decibels(samples, reference):
    return 10 * np.log10(np.square(samples).sum() / np.square(reference).sum() + 1e-20)
