"""Records the hardest words again in other pronunciations, and judges them in short sentences.

In a long list Whisper expects anything. In a few words it leans on what is likely, and hears a
weak "bus" as "boss".
"""

# ruff: noqa: RUF001

import random

import onnxruntime
import torch
from torch import Tensor
from tqdm import tqdm

from training.listener import LiveStream
from training.takes import PIPER_VOICES, Take, load_piper, take_of
from training.vocabulary import WORDS

# In IPA, with an apostrophe for the stress. A doubled sound is held longer.
PRONUNCIATIONS = {
    "bus": "b'ʌs b'ɐs b'ʌss b'ɜs b'əs b'ʊs",
    "is": "'ɪz ɪz 'ɪzz ɪzz h'ɪz 'ɪzə",
    "at": "'æt 'at 'ætt 'att 'æth æt",
    "thank": "θ'æŋk θθ'æŋk θ'aŋk θ'æŋkk θh'æŋk",
    "wait": "w'eɪt ww'eɪt uw'eɪt ww'eɪtt",
    "gate": "ɡ'eɪt ɡɡ'eɪt ɡ'eɪtt ɡj'eɪt",
    "thirty": "θ'ɜːti θθ'ɜːti θ'ɜːɾi θ'ɜːɹti θh'ɜːti",
    "zero": "z'iəɹəʊ z'iːɹoʊ z'ɪɹoʊ zz'iəɹoʊ",
    "south": "s'aʊθ s'aʊθθ ss'aʊθ s'æʊθ",
    "on": "'ɒn 'ɑːn 'ɔn 'ɒnn",
}
NEW_TAKES = 36
# How many takes of a word go into each heat, how often each is heard, and in lists of what length.
HEATS = ((NEW_TAKES, 1, 12), (12, 2, 8), (5, 4, 4), (2, 10, 4))


@torch.no_grad()
def retake(voice: str, words: list[Tensor]) -> list[Tensor]:
    """The voice's words, with each hard one replaced if a new take is clearer."""
    random.seed(0)
    onnxruntime.set_seed(0)
    piper, listener = load_piper(PIPER_VOICES[voice]), LiveStream()
    present = {word: Take(word, samples) for word, samples in zip(WORDS, words, strict=True)}
    rivals = {
        word: [Take(word, take_of(piper, _phonemes(word))) for _ in range(NEW_TAKES)]
        for word in tqdm(PRONUNCIATIONS, desc=f"{voice} retakes")
    }
    easy = [take for word, take in present.items() if word not in PRONUNCIATIONS]
    for places, hearings, length in tqdm(HEATS, desc=f"{voice} heats"):
        rivals = {word: sorted(takes, key=_doubt)[:places] for word, takes in rivals.items()}
        heat = [take for word, takes in rivals.items() for take in (*takes, present[word])]
        for _ in range(hearings):
            _hear(heat, easy, length, listener)
    best = {word: min((*takes, present[word]), key=_doubt) for word, takes in rivals.items()}
    for word, take in best.items():
        print(f"{voice} {word}: doubt {present[word].doubt:.2f}, now {take.doubt:.2f}")
    return [take.samples for take in (present | best).values()]


def _phonemes(word: str) -> list[list[str]]:
    return [list(each.replace("'", "\u02c8")) for each in PRONUNCIATIONS[word].split()]


def _doubt(take: Take) -> float:
    return take.doubt if take.doubts else 0.0


def _hear(takes: list[Take], easy: list[Take], length: int, listener: LiveStream) -> None:
    """Hears each take once. A quarter of a list is easy words, which keep Whisper on track."""
    waiting = random.sample(takes, len(takes))
    while waiting:
        # Whisper would know a word that it has just heard.
        one_each = list({take.word: take for take in reversed(waiting)}.values())
        some = one_each[: length * 3 // 4]
        waiting = [take for take in waiting if take not in some]
        some = random.sample(some + random.sample(easy, length - len(some)), length)
        doubts = listener.doubts(torch.cat([t.samples for t in some]), [t.word for t in some])
        for take, doubt in zip(some, doubts, strict=True):
            take.doubts.append(doubt)
