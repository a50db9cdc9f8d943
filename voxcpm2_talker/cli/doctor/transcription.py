"""Counts word errors with Whisper, using only transformers, which a bare GPU machine has."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import WhisperForConditionalGeneration, WhisperProcessor

# In the demo's words, so that any model can say them, and with no number to be written in digits.
SENTENCES = (
    "Hello, the next train is now boarding.",
    "Good morning! The flight from the north is delayed.",
    "Sorry, the south station is closing today.",
    "The last train is on time, thank you.",
    "Please wait here, the bus is ready.",
    "Good evening, the flight is now boarding.",
    "Welcome! The next bus leaves from the north exit.",
    "The train from the south arrives today.",
)
MAX_PATCHES = 50  # 8 s, for any of them
RATE = 16_000


class Transcriber:
    def __init__(self, name: str) -> None:
        """Loads Whisper from a hub id or a folder, or raises `OSError` or `ValueError`."""
        with suppress(OSError):  # with no network, the hub would first try again and again
            self._load(name, local_files_only=True)
            return
        self._load(name)

    def _load(self, name: str, **options: Any) -> None:
        self._model: Any = WhisperForConditionalGeneration.from_pretrained(
            name, dtype=torch.float32, **options
        )
        self._processor: Any = WhisperProcessor.from_pretrained(name, **options)

    def __call__(self, samples: NDArray[np.float32], rate: int) -> str:
        # Resampled by its spectrum, since a bare machine has no resampler.
        audio = np.fft.irfft(np.fft.rfft(samples), len(samples) * RATE // rate) * RATE / rate
        features = self._processor(audio, sampling_rate=RATE, return_tensors="pt").input_features
        language = {"language": "en"} if self._model.generation_config.is_multilingual else {}
        tokens = self._model.generate(features, max_new_tokens=40, **language)
        return str(self._processor.decode(tokens[0], skip_special_tokens=True))


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def word_errors(text: str, transcript: str) -> int:
    """Returns the number of words that are wrong, missing or extra."""
    got = words_of(transcript)
    costs = list(range(len(got) + 1))
    for row, wanted in enumerate(words_of(text), 1):
        above, costs = costs, [row]
        for column, word in enumerate(got):
            costs.append(
                min(above[column] + (word != wanted), above[column + 1] + 1, costs[-1] + 1)
            )
    return costs[-1]
