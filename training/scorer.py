"""Scores how clearly each word of a list is spoken, with Whisper."""

import re
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

from training.recordings import RATE


class WordScorer:
    def __init__(self, name: str = "openai/whisper-base") -> None:
        self._processor = AutoProcessor.from_pretrained(name, language="en", task="transcribe")
        self._model = AutoModelForSpeechSeq2Seq.from_pretrained(name)
        self._tokenizer = self._processor.tokenizer
        self._start = self._tokenizer("").input_ids[:-1]
        # "4" and a comma are not recognition errors, so they take no share of the probability.
        tokens = self._tokenizer.get_vocab().items()
        self._no_words = [id for token, id in tokens if not re.fullmatch("Ġ?[A-Za-z']+", token)]

    def losses(self, samples: Tensor, words: list[str]) -> list[float]:
        """Returns each word's negative log probability, given the words before it."""
        written = [self._ids(word) + self._tokenizer.convert_tokens_to_ids([","]) for word in words]
        ids = torch.tensor([self._start + [id for word in written for id in word]])
        features = self._processor(samples.numpy(), sampling_rate=RATE, return_tensors="pt")
        logits = self._model(**features, decoder_input_ids=ids).logits[0, len(self._start) - 1 :]
        logits[:, self._no_words] = -torch.inf
        spans = pairwise([0, *accumulate(map(len, written))])
        return [
            self._loss(word, logits[start : end - 1].log_softmax(1))
            for word, (start, end) in zip(words, spans, strict=True)
        ]

    def _loss(self, word: str, chances: Tensor) -> float:
        first, *rest = self._ids(word)
        either_case = chances[0, [first, self._ids(word.capitalize())[0]]].logsumexp(0)
        return -float(either_case + sum(chances[at + 1, id] for at, id in enumerate(rest)))

    def _ids(self, word: str) -> list[int]:
        return list(self._tokenizer.encode(f" {word}", add_special_tokens=False))
