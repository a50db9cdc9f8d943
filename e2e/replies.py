"""Reads what the speech route sends, in any format and by any delivery."""

import base64
import io
import json

import av
import numpy as np

from e2e.server import from_pcm


def events_of(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]


def audio_of(events):
    return b"".join(base64.b64decode(event["audio"]) for event in events if "audio" in event)


def decoded(data):
    """The samples, their rate, and the codec that the bytes turn out to be in."""
    with av.open(io.BytesIO(data)) as container:
        codec = container.streams.audio[0].codec_context.codec.canonical_name
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    samples = from_pcm(samples.tobytes()) if samples.dtype == np.int16 else samples
    return samples, frames[0].sample_rate, codec
