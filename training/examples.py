"""Random prompts in every mode, each with the patches that should follow and some hints."""

import random
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from voxcpm.modules.audiovae import AudioVAEV2

from training.recordings import PATCH, RATE, Recordings, as_patches, babble, latents
from training.vocabulary import SYMBOL, VOICE_WORDS, WORDS

MAX_WORDS = 17  # a text of 12, after a transcript of 5
END = len(WORDS)  # in place of a word, once all are spoken
IGNORED = -1
SILENCE, TEXT = 0, -1  # in place of a patch's index


class Batch(NamedTuple):
    symbols: Tensor
    is_audio: Tensor
    patches: Tensor
    place: Tensor  # a word's index in the text
    before: Tensor  # the word before it
    spoken: Tensor  # how many words are complete
    last: Tensor  # the last complete word
    word: Tensor  # the word that the next patch belongs to
    patch: Tensor  # the next one's index


@dataclass
class Position:
    symbol: int = 0
    patch: int = TEXT
    place: int = IGNORED
    before: int = IGNORED
    follows: tuple[int, ...] = (IGNORED,) * 4  # spoken, last, word and patch


class Examples:
    """Makes random training batches. Every patch has an index, and clips go through the encoder."""

    def __init__(self, recordings: Recordings, vae: AudioVAEV2) -> None:
        self._bank = [as_patches(latents(torch.zeros(PATCH)))]
        self._exact = {
            voice: [self._keep(latents(word)) for word in words]
            for voice, words in recordings.items()
        }
        self.patches = torch.cat(self._bank)

        def encode(samples: Tensor) -> range:
            return self._keep(vae.encode(samples[None], RATE)[0].detach())

        self._encoded = {}
        self._clips = {}
        for voice, words in recordings.items():
            self._encoded[voice] = [encode(word) for word in words]
            clips = (babble(words, 40)[random.randrange(PATCH) :] for _ in range(8))
            self._clips[voice] = [encode(c[: 90 * PATCH] * random.uniform(0.4, 1.8)) for c in clips]
        self._all = torch.cat([*self._bank, torch.zeros(1, 4, 64)])  # TEXT picks the last

    def _keep(self, frames: Tensor) -> range:
        self._bank.append(as_patches(frames))
        *_, start, stop = accumulate(map(len, self._bank))
        return range(start, stop)

    def batch(self, size: int, longest: int) -> Batch:
        """Returns a batch of examples of about one length, so that little is padding."""
        count = random.randint(0, longest + 2)
        lengths = (max(0, min(longest, count + random.randint(-1, 1))) for _ in range(size))
        rows = [
            torch.tensor([(p.symbol, p.patch, p.place, p.before, *p.follows) for p in example])
            for example in map(self._example, lengths)
        ]
        symbols, index, *labels = pad_sequence(rows, True, IGNORED).unbind(-1)
        is_audio = index != TEXT
        patches = self._all[index]
        # At inference the past is the DiT's own, inexact work.
        noise = 0.4 * torch.rand(size, 1, 1, 1) * torch.randn_like(patches)
        patches += noise * is_audio[..., None, None]
        return Batch(symbols.clamp(min=0), is_audio, patches, *labels)

    def _example(self, count: int) -> list[Position]:
        words = random.choices(range(END), k=count)
        for i in range(1, count):
            if random.random() < 0.1:  # a repeat is where a model skips or loops
                words[i] = random.choice(words[max(0, i - 3) : i])
        cloned = random.random() < 0.4
        described = random.choice([None, None, "", *VOICE_WORDS])
        continued = count > 1 and described is None and random.random() < 0.4
        voice = random.choice(list(VOICE_WORDS)) if cloned or continued else described or "high"

        sequence = self._reference(voice) if cloned else []
        sequence.append(Position(SYMBOL["<start>"]))
        if described is not None:
            sequence += _instruction(described)
        sequence += _text(words)
        self._speak(sequence, words, voice, random.randint(1, count - 1) if continued else 0)
        return sequence

    def _reference(self, voice: str) -> list[Position]:
        clip = random.choice(self._clips[voice])
        length = random.randint(4, 60 if random.random() < 0.02 else 16)
        start = random.randrange(len(clip) - length)
        patches = [Position(patch=index) for index in clip[start : start + length]]
        return [Position(SYMBOL["<clip>"]), *patches, Position(SYMBOL["</clip>"])]

    def _speak(self, sequence: list[Position], words: list[int], voice: str, given: int) -> None:
        """Appends the words' patches and a final silence. The first `given` words are a clip."""
        for spoken, (last, word) in enumerate(pairwise([END, *words, END])):
            if word == END:  # a generation cannot stop before its fourth patch
                patches = [SILENCE] * (2 if words else 4)
            else:
                patches = [*(self._encoded if spoken < given else self._exact)[voice][word]]
            if 0 < spoken == given and random.random() < 0.5:
                sequence[-1].follows = spoken, last, word, patches[0]
                sequence.append(Position(patch=SILENCE))  # as the demo's own generations end
            for index in patches:
                sequence[-1].follows = spoken, last, word, IGNORED if spoken < given else index
                sequence.append(Position(patch=index))


def _skips(chance: float) -> list[Position]:
    return (
        [Position(SYMBOL["<skip>"])] * (random.random() < chance) * random.choice([1, 1, 2, 3, 6])
    )


def _instruction(voice: str) -> list[Position]:
    inside = [Position(SYMBOL[voice])] * random.randint(1, 2) if voice else []
    inside += [Position(random.randrange(END)) for _ in range(random.choice([0, 0, 1, 2]))]
    inside += [Position(SYMBOL["<skip>"])] * random.randint(0, random.choice([8, 8, 25]))
    random.shuffle(inside)
    return [Position(SYMBOL["("]), *inside, Position(SYMBOL[")"])]


def _text(words: list[int]) -> list[Position]:
    text = _skips(0.1)
    chance = random.choice([0, 0.1, 0.2, 0.6])
    for place, (before, word) in enumerate(pairwise([END, *words])):
        text += [Position(word, TEXT, place, before), *_skips(chance)]
        if random.random() < 0.02:  # past the first word, these mean nothing
            text.append(Position(SYMBOL[random.choice(["(", ")", *VOICE_WORDS])]))
    speak = Position(SYMBOL["<speak>"], TEXT, len(words), words[-1] if words else END)
    return [*text, *_skips(0.5), speak]
