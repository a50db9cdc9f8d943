"""The requests that a benchmark sends. Each is new, so that no server's cache can answer it."""

import io
import random
import wave
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, DEMO_WORDS
from voxcpm2_talker.inputs.request import Request

CLIP_RATE = 16_000


@dataclass(frozen=True)
class Kind:
    """The size of a request."""

    words: int
    patches: int
    clip_seconds: float = 0


KINDS = {
    "short": Kind(words=10, patches=20),
    "long": Kind(words=45, patches=100),
    "cloned": Kind(words=10, patches=20, clip_seconds=5),
    "deep": Kind(words=2000, patches=20),
}
LONG_CLIP = Kind(words=10, patches=1, clip_seconds=30)


@dataclass(frozen=True, eq=False)
class Job:
    text: str
    patches: int  # at most
    clip: NDArray[np.float32] | None
    seed: int
    segment_chars: int = 0  # if set, a server cuts the text by it, and `patches` is not sent

    def request(self) -> Request:
        clip = None if self.clip is None else (self.clip, CLIP_RATE)
        return Request(self.text, ref_audio=clip, seed=self.seed, max_new_tokens=self.patches)


def make_job(kind: Kind, rng: random.Random, max_patches: int | None = None) -> Job:
    """Returns a random job. Its words are the demo's, so that every model can speak it."""
    words = rng.choices(DEMO_WORDS.read_text().split(), k=kind.words)
    seed = rng.getrandbits(31)
    clip = _clip(kind.clip_seconds, seed) if kind.clip_seconds else None
    return Job(" ".join(words) + ".", min(kind.patches, max_patches or kind.patches), clip, seed)


def _clip(seconds: float, seed: int) -> NDArray[np.float32]:
    with wave.open(str(DEMO_FOLDER / "low_voice.wav")) as file:
        voice = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        step = file.getframerate() // CLIP_RATE
    noise = np.random.default_rng(seed).normal(0, 1e-3, round(seconds * CLIP_RATE))
    clip: NDArray[np.float32] = (np.resize(voice[::step], len(noise)) + noise).astype(np.float32)
    return clip


def as_wav(clip: NDArray[np.float32]) -> bytes:
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((1, 2, CLIP_RATE, len(clip), "NONE", ""))
        file.writeframes((clip.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return data.getvalue()
