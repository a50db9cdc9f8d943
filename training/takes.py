"""Has Piper say each word many times, and keeps the take that Whisper makes out best.

A first take is often unclear: Piper learned from sentences, and swallows the start of a lone word.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import librosa
import numpy as np
import onnxruntime
import soxr
import torch
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from torch import Tensor
from torch.nn import functional as F
from tqdm import trange

from training.listener import LiveStream
from training.recordings import HOP, PATCH, RATE, Recordings
from training.vocabulary import WORDS

PIPER_VOICES = {
    "high": "en/en_GB/cori/high/en_GB-cori-high.onnx",
    "low": "en/en_US/john/medium/en_US-john-medium.onnx",
}
ROUNDS, NEW_TAKES, WORST_WORDS, KEPT = 10, 7, 14, 2
LIST_LENGTH = 12
MAX_PATCHES = 6  # the talker ends a generation at 6 for each token
BEFORE, AFTER = ("", ". ", ", ", " "), ",.!"
PRONUNCIATIONS = {"the": ["ð\u02c8ʌ", "ð\u02c8ə", "ðə", "ð\u02c8i\u02d0"]}


@dataclass(eq=False)
class Take:
    word: str
    samples: Tensor
    doubts: list[float] = field(default_factory=list)

    @property
    def doubt(self) -> float:
        """A take that has been heard only once may have been lucky."""
        return (sum(self.doubts) + 0.5) / len(self.doubts)


@torch.no_grad()
def record() -> Recordings:
    random.seed(0)
    onnxruntime.set_seed(0)
    listener = LiveStream()
    return {voice: _clearest(voice, listener) for voice in PIPER_VOICES}


def load_piper(path: str) -> PiperVoice:
    model, config = (hf_hub_download("rhasspy/piper-voices", path + e) for e in ("", ".json"))
    return PiperVoice.load(model, config)


def _clearest(voice: str, listener: LiveStream) -> list[Tensor]:
    """Each round gives the least clear words new takes, and hears the best of all again."""
    piper, wanted = load_piper(PIPER_VOICES[voice]), WORDS
    kept: dict[str, list[Take]] = {word: [] for word in WORDS}
    for number in (bar := trange(ROUNDS, desc=voice)):
        for word in wanted if number < ROUNDS - 2 else ():
            ways = PRONUNCIATIONS.get(word) or piper.phonemize(word)
            kept[word] += [Take(word, take_of(piper, ways)) for _ in range(NEW_TAKES)]
        _hear([take for takes in kept.values() for take in takes], listener)
        kept = {word: sorted(kept[word], key=lambda take: take.doubt)[:KEPT] for word in WORDS}
        wanted = sorted(WORDS, key=lambda word: -kept[word][0].doubt)[:WORST_WORDS]
        bar.set_postfix({word: kept[word][0].doubt for word in wanted[:6]})
    return [kept[word][0].samples for word in WORDS]


def _hear(takes: list[Take], listener: LiveStream) -> None:
    random.shuffle(takes)
    for start in range(0, len(takes), LIST_LENGTH):
        some = takes[start : start + LIST_LENGTH]
        doubts = listener.doubts(torch.cat([t.samples for t in some]), [t.word for t in some])
        for take, doubt in zip(some, doubts, strict=True):
            take.doubts.append(doubt)


def take_of(piper: PiperVoice, pronunciations: Sequence[Sequence[str]]) -> Tensor:
    slowness = random.uniform(0.85, 1.35)
    while True:
        phonemes = random.choice(pronunciations)
        ids = piper.phonemes_to_ids([*random.choice(BEFORE), *phonemes, random.choice(AFTER)])
        varied = SynthesisConfig(length_scale=slowness, noise_scale=0.6, noise_w_scale=0.9)
        take = _fit(np.asarray(piper.phoneme_ids_to_audio(ids, varied)), piper.config.sample_rate)
        if len(take) <= MAX_PATCHES * PATCH:
            return take
        slowness *= 0.85


def _fit(samples: np.ndarray, rate: int) -> Tensor:
    """The trim spares an "h" or a "th", and the silence keeps the next word from running on."""
    samples = soxr.resample(samples / np.abs(samples).max(), rate, RATE)
    trimmed, _ = librosa.effects.trim(samples, top_db=40, frame_length=512, hop_length=128)
    word = F.pad(torch.from_numpy(trimmed) * 0.5, (HOP, 3 * HOP))
    return F.pad(word, (0, -len(word) % PATCH))
