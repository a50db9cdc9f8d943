"""Has Piper say each word many times, and keeps the candidate that Whisper recognises best.

A first attempt is often unclear: Piper learned from sentences, and swallows the start of a lone
word.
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

from training.recordings import HOP, PATCH, RATE, Recordings
from training.scorer import WordScorer
from training.vocabulary import WORDS

PIPER_VOICES = {
    "high": "en/en_GB/cori/high/en_GB-cori-high.onnx",
    "low": "en/en_US/john/medium/en_US-john-medium.onnx",
}
ROUNDS, NEW_CANDIDATES, WORST_WORDS, KEPT = 10, 7, 14, 2
LIST_LENGTH = 12
MAX_PATCHES = 6  # the talker ends a generation at 6 for each token
BEFORE, AFTER = ("", ". ", ", ", " "), ",.!"
PRONUNCIATIONS = {"the": ["ð\u02c8ʌ", "ð\u02c8ə", "ðə", "ð\u02c8i\u02d0"]}


@dataclass(eq=False)
class Candidate:
    word: str
    samples: Tensor
    losses: list[float] = field(default_factory=list)

    @property
    def loss(self) -> float:
        """The mean loss, with a penalty for few scores, which may have been lucky."""
        return (sum(self.losses) + 0.5) / len(self.losses)


@torch.no_grad()
def record() -> Recordings:
    random.seed(0)
    onnxruntime.set_seed(0)
    scorer = WordScorer()
    return {voice: _clearest(voice, scorer) for voice in PIPER_VOICES}


def load_piper(path: str) -> PiperVoice:
    model, config = (hf_hub_download("rhasspy/piper-voices", path + e) for e in ("", ".json"))
    return PiperVoice.load(model, config)


def _clearest(voice: str, scorer: WordScorer) -> list[Tensor]:
    """Returns each word's clearest candidate.

    Each round gives the least clear words new candidates, and scores the best of all again.
    """
    piper = load_piper(PIPER_VOICES[voice])
    wanted = WORDS
    kept: dict[str, list[Candidate]] = {word: [] for word in WORDS}
    for number in (bar := trange(ROUNDS, desc=voice)):
        for word in wanted if number < ROUNDS - 2 else ():
            ways = PRONUNCIATIONS.get(word) or piper.phonemize(word)
            kept[word] += [
                Candidate(word, synthesize_word(piper, ways)) for _ in range(NEW_CANDIDATES)
            ]
        _score([candidate for candidates in kept.values() for candidate in candidates], scorer)
        kept = {
            word: sorted(kept[word], key=lambda candidate: candidate.loss)[:KEPT] for word in WORDS
        }
        wanted = sorted(WORDS, key=lambda word: -kept[word][0].loss)[:WORST_WORDS]
        bar.set_postfix({word: kept[word][0].loss for word in wanted[:6]})
    return [kept[word][0].samples for word in WORDS]


def _score(candidates: list[Candidate], scorer: WordScorer) -> None:
    random.shuffle(candidates)
    for start in range(0, len(candidates), LIST_LENGTH):
        some = candidates[start : start + LIST_LENGTH]
        losses = scorer.losses(torch.cat([t.samples for t in some]), [t.word for t in some])
        for candidate, loss in zip(some, losses, strict=True):
            candidate.losses.append(loss)


def synthesize_word(piper: PiperVoice, pronunciations: Sequence[Sequence[str]]) -> Tensor:
    slowness = random.uniform(0.85, 1.35)
    while True:
        phonemes = random.choice(pronunciations)
        ids = piper.phonemes_to_ids([*random.choice(BEFORE), *phonemes, random.choice(AFTER)])
        varied = SynthesisConfig(length_scale=slowness, noise_scale=0.6, noise_w_scale=0.9)
        candidate = _fit(
            np.asarray(piper.phoneme_ids_to_audio(ids, varied)), piper.config.sample_rate
        )
        if len(candidate) <= MAX_PATCHES * PATCH:
            return candidate
        slowness *= 0.85


def _fit(samples: np.ndarray, rate: int) -> Tensor:
    """Resamples, trims and pads a word to whole patches.

    The trim spares an "h" or a "th", and the silence keeps the next word from running on.
    """
    samples = soxr.resample(samples / np.abs(samples).max(), rate, RATE)
    trimmed, _ = librosa.effects.trim(samples, top_db=40, frame_length=512, hop_length=128)
    word = F.pad(torch.from_numpy(trimmed) * 0.5, (HOP, 3 * HOP))
    return F.pad(word, (0, -len(word) % PATCH))
