"""Transcribes speech with Whisper. transformers is imported only when a model is loaded."""

import os
import threading

import regex
import soxr

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.environment import PREFIX

WHISPER = "openai/whisper-base"
WHISPER_VARIABLE = f"{PREFIX}WHISPER"
RATE = 16_000
WINDOW_SECONDS = 30
MAX_TOKENS = 440


class Transcriber:
    """Writes down speech, with its numbers as words. Threads may share it."""

    def __init__(self, name: str, device: str) -> None:
        from voxcpm2_talker.synthesis.recognition.whisper import load_whisper

        self._processor, self._model = load_whisper(name, device)
        self._languages = getattr(self._model.generation_config, "lang_to_id", {})
        self._lock = threading.Lock()
        tokenizer = self._processor.tokenizer
        # "1015" does not say which words were spoken.
        ids = (id for token, id in tokenizer.get_vocab().items() if regex.search("[0-9]", token))
        self._suppressed = [id for id in ids if id < tokenizer.eos_token_id]
        self._suppressed += self._model.generation_config.suppress_tokens or []

    def knows(self, language: str) -> bool:
        return f"<|{language}|>" in (self._languages or ["<|en|>"])

    def transcribe(self, samples: Samples, rate: int, language: str | None) -> str:
        is_long = len(samples) > WINDOW_SECONDS * rate
        inputs = self._processor(
            soxr.resample(samples, rate, RATE),
            sampling_rate=RATE,
            return_tensors="pt",
            return_attention_mask=True,
            **({"truncation": False, "padding": "longest"} if is_long else {}),
        ).to(self._model.device)
        is_known = f"<|{language}|>" in self._languages
        with self._lock:
            tokens = self._model.generate(
                **inputs,
                **({"language": language} if is_known else {}),
                suppress_tokens=self._suppressed,
                return_timestamps=is_long,
                max_length=min(MAX_TOKENS, 30 + round(15 * len(samples) / rate)),
            )
        return str(self._processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


def whisper_model() -> str:
    """Returns the model that transcribes recordings. The operator chooses it, never a caller."""
    return os.environ.get(WHISPER_VARIABLE) or WHISPER


def quiet_transcriber(name: str, device: str) -> Transcriber:
    """Loads Whisper, and turns off this process's advice from transformers to programmers."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    return Transcriber(name, device)
