"""Records the hardest words again in other pronunciations, and judges them in short sentences.

In a long list Whisper expects anything. In a few words it leans on what is likely, and transcribes
a weak "bus" as "boss".
"""

# ruff: noqa: RUF001

import random

import onnxruntime
import torch
from torch import Tensor
from tqdm import tqdm

from training.candidates import PIPER_VOICES, Candidate, load_piper, synthesize_word
from training.scorer import WordScorer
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
NEW_CANDIDATES = 36
# For each round: how many candidates of a word it keeps, how often each is scored, and in lists of
# what length.
ROUNDS = ((NEW_CANDIDATES, 1, 12), (12, 2, 8), (5, 4, 4), (2, 10, 4))


@torch.no_grad()
def improve_hard_words(voice: str, words: list[Tensor]) -> list[Tensor]:
    """Returns the voice's words, with each hard one replaced if a new candidate is clearer."""
    random.seed(0)
    onnxruntime.set_seed(0)
    piper = load_piper(PIPER_VOICES[voice])
    scorer = WordScorer()
    present = {word: Candidate(word, samples) for word, samples in zip(WORDS, words, strict=True)}
    rivals = {
        word: [
            Candidate(word, synthesize_word(piper, _phonemes(word))) for _ in range(NEW_CANDIDATES)
        ]
        for word in tqdm(PRONUNCIATIONS, desc=f"{voice} hard words")
    }
    easy = [candidate for word, candidate in present.items() if word not in PRONUNCIATIONS]
    for kept, repeats, length in tqdm(ROUNDS, desc=f"{voice} rounds"):
        rivals = {word: sorted(candidates, key=_loss)[:kept] for word, candidates in rivals.items()}
        scored = [
            candidate
            for word, candidates in rivals.items()
            for candidate in (*candidates, present[word])
        ]
        for _ in range(repeats):
            _score(scored, easy, length, scorer)
    best = {
        word: min((*candidates, present[word]), key=_loss) for word, candidates in rivals.items()
    }
    for word, candidate in best.items():
        print(f"{voice} {word}: loss {present[word].loss:.2f}, now {candidate.loss:.2f}")
    return [candidate.samples for candidate in (present | best).values()]


def _phonemes(word: str) -> list[list[str]]:
    return [list(each.replace("'", "\u02c8")) for each in PRONUNCIATIONS[word].split()]


def _loss(candidate: Candidate) -> float:
    return candidate.loss if candidate.losses else 0.0


def _score(
    candidates: list[Candidate], easy: list[Candidate], length: int, scorer: WordScorer
) -> None:
    """Scores each candidate once. A quarter of a list is easy words, to keep Whisper on track."""
    waiting = random.sample(candidates, len(candidates))
    while waiting:
        # Whisper would predict a word that has just occurred.
        one_each = list({candidate.word: candidate for candidate in reversed(waiting)}.values())
        some = one_each[: length * 3 // 4]
        waiting = [candidate for candidate in waiting if candidate not in some]
        some = random.sample(some + random.sample(easy, length - len(some)), length)
        losses = scorer.losses(torch.cat([t.samples for t in some]), [t.word for t in some])
        for candidate, loss in zip(some, losses, strict=True):
            candidate.losses.append(loss)
