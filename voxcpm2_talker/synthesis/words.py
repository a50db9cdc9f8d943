"""Estimates when each word of a segment is spoken, since the model does not say.

A word takes a share of the sounding time by its length. Its ends are then drawn to the pauses and
dips in the audio, by the cheapest path through all words.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.text.cutting import SYLLABLE
from voxcpm2_talker.text.tags import CODE

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"  # where each character counts as a word
OPENERS = r"[\p{Ps}\p{Pi}]"
WORD = regex.compile(
    rf"(?V1){OPENERS}*{UNSPACED}[\p{{P}}\p{{M}}\p{{Lm}}--{OPENERS}]*"
    rf"|(?:{CODE.pattern}|(?!{OPENERS}*+{UNSPACED})\S)+"
)
VOWELS = regex.compile(
    r"(?i)[aeiouy\u00e0-\u00fc\u0430\u0435\u0438\u043e\u0443\u044b\u044d-\u044f]+"
)
ENDS_PHRASE = regex.compile(r"[\p{Term}\p{Pd}\u2026]\W*$")

FRAME_SECONDS = 0.02
QUIET_DB = 32  # below the segment's loud frames
REACH = 150  # frames by which a word's end may differ from where its length alone would put it
# The costs of a path. A pause counts in full from LONG_PAUSE frames.
STRETCH = 3.0
DIP = 0.5
PAUSE = 3.0
MARKED_PAUSE = 6.0
LONG_PAUSE = 8


class Word(NamedTuple):
    """A word as it was written, and its seconds from the start of the speech."""

    text: str
    start: float
    end: float


Aligner = Callable[[str, Samples, int], list[Word]]  # of a segment's text, samples and rate


def words_in(text: str) -> list[str]:
    return [word for word in WORD.findall(text) if has_speech(word)]


def moved(words: Iterable[Word], by: float, speed: float = 1) -> list[Word]:
    """Returns the words as they are timed at this speed, and `by` seconds later."""
    return [Word(text, start / speed + by, end / speed + by) for text, start, end in words]


def estimate(text: str, samples: Samples, rate: int) -> list[Word]:
    """Times the words without a model. It is the default `Aligner`."""
    words = words_in(text)
    if not words:
        return []
    shares = np.array([_length(word) for word in words])
    shares /= shares.sum()
    levels = _levels(samples, round(FRAME_SECONDS * rate))
    sounding = np.flatnonzero(levels > -QUIET_DB)
    if len(sounding) < 2 * len(words):  # too little sound to go by
        edges = np.append(0, shares.cumsum()).clip(max=1) * len(samples) / rate
        return list(map(Word, words, edges[:-1].tolist(), edges[1:].tolist()))
    cuts = _cheapest_cuts(words, shares * len(sounding), levels, sounding)
    starts, ends = sounding.take(cuts[:-1], mode="clip"), sounding[cuts[1:] - 1] + 1
    return list(map(Word, words, *((each * FRAME_SECONDS).tolist() for each in (starts, ends))))


def past_pauses(words: Iterable[Word], samples: Samples, rate: int) -> list[Word]:
    """Moves each word's start to its sound, for an aligner that gives a pause to the next word."""
    sounding = np.flatnonzero(_levels(samples, round(FRAME_SECONDS * rate)) > -QUIET_DB)
    onsets = sounding[np.diff(sounding, prepend=0) > LONG_PAUSE] * FRAME_SECONDS

    def start_of(word: Word) -> float:
        inside = onsets[(onsets > word.start) & (onsets < word.end - LONG_PAUSE * FRAME_SECONDS)]
        return float(inside[0]) if len(inside) else word.start

    return [word._replace(start=start_of(word)) for word in words]


def _length(word: str) -> float:
    """Estimates how long a word takes, in units of about one letter."""
    letters = sum(map(str.isalpha, word))
    figures = sum(map(str.isdecimal, word))
    syllables = len(VOWELS.findall(word)) + 2 * len(SYLLABLE.findall(word))
    return 1 + 0.7 * letters + syllables + 5 * figures + 2.5 * bool(ENDS_PHRASE.search(word))


def _levels(samples: Samples, frame: int) -> Floats:
    """Returns each frame's level, in decibels relative to the loud frames."""
    frames = samples[: len(samples) // frame * frame].reshape(-1, frame)
    levels: Floats = 10 * np.log10(np.einsum("ij,ij->i", frames, frames).astype(float) + 1e-9)
    return levels - np.percentile(levels, 95) if len(levels) else levels


def _cheapest_cuts(words: list[str], lengths: Floats, levels: Floats, sounding: Indices) -> Indices:
    """Returns where the words meet, as indices among the sounding frames. The first is 0."""
    total = len(sounding)
    pauses = np.pad(np.diff(sounding) - 1, 1).clip(max=LONG_PAUSE) / LONG_PAUSE
    dips = np.pad(-np.minimum(levels[sounding[1:]], levels[sounding[:-1]]), 1) / QUIET_DB
    positions = np.zeros(1, np.intp)
    costs = np.zeros(1)
    steps = []
    for word, length, aim in zip(words, lengths, lengths.cumsum().round(), strict=True):
        ends = np.arange(max(1, int(aim) - REACH), min(total, int(aim) + REACH) + 1)
        spans = ends[:, None] - positions
        paths = costs + _stretch_costs(length, total)[spans.clip(min=0)]
        best = paths.argmin(1)
        steps.append((ends, positions[best]))
        pull = MARKED_PAUSE if ENDS_PHRASE.search(word) else PAUSE
        positions = ends
        costs = paths[np.arange(len(ends)), best] - pull * pauses[ends] - DIP * dips[ends]
    cuts = [total]
    for ends, starts in reversed(steps):
        cuts.append(starts[cuts[-1] - ends[0]])
    return np.array(cuts[::-1])


def _stretch_costs(length: float, total: int) -> Floats:
    """Returns the cost of each number of frames, for a word of this expected length."""
    frames = np.arange(1, min(total, round(length) + 2 * REACH + 2) + 1)
    return np.append(np.inf, STRETCH * np.log(frames / length) ** 2)
