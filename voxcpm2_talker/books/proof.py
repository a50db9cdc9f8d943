"""Proof-listening: whether Whisper hears a segment's words."""

import threading
from difflib import SequenceMatcher, get_close_matches

import regex
import soxr

from voxcpm2_talker.audio.clips import Samples

WHISPER = "openai/whisper-base"
RATE, WINDOW_SECONDS, MAX_TOKENS = 16_000, 30, 440
UNKNOWN = "0"  # stands for a word whose sound its letters do not tell
WORD = regex.compile(
    r"(?V1)\p{Han}|\p{Hira}|\p{Kana}|\p{Thai}|[[\w\p{M}]--[\p{Han}\p{Hira}\p{Kana}]]+"
)
PHONEMES, SOUND = regex.compile(r"\{[^{}]{1,60}\}"), regex.compile(r"\[[A-Za-z -]{1,30}\]")
MAX_MISHEARD = 0.15  # of the letters: Whisper spells names and homophones its own way
MIN_WORD = 3  # letters, of a word that counts if it is missing or extra


class ProofListener:
    def __init__(self, name: str) -> None:
        import torch

        from voxcpm2_talker.synthesis.whisper import load_whisper

        device = "cuda" if torch.cuda.is_available() else "cpu"
        self._processor, self._model = load_whisper(name, device)
        self.name, self._lock, tokenizer = name, threading.Lock(), self._processor.tokenizer
        # "1015" does not say which words were spoken.
        ids = (id for token, id in tokenizer.get_vocab().items() if regex.search("[0-9]", token))
        self._suppressed = [id for id in ids if id < tokenizer.eos_token_id]
        self._suppressed += self._model.generation_config.suppress_tokens or []

    def hear(self, samples: Samples, rate: int, language: str | None) -> str:
        is_long, config = len(samples) > WINDOW_SECONDS * rate, self._model.generation_config
        inputs = self._processor(
            soxr.resample(samples, rate, RATE),
            sampling_rate=RATE,
            return_tensors="pt",
            return_attention_mask=True,
            **({"truncation": False, "padding": "longest"} if is_long else {}),
        ).to(self._model.device)
        is_known = f"<|{language}|>" in getattr(config, "lang_to_id", {})
        with self._lock:
            tokens = self._model.generate(
                **inputs,
                **({"language": language} if is_known else {}),
                suppress_tokens=self._suppressed,
                return_timestamps=is_long,
                max_length=min(MAX_TOKENS, 30 + round(15 * len(samples) / rate)),
            )
        return str(self._processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


def badness(expected: str, heard: str) -> float:
    """1 or more is bad: a word is missing or extra, or too many letters are wrong."""
    wanted, got = _words(SOUND.sub(" ", PHONEMES.sub(f" {UNKNOWN} ", expected))), _words(heard)
    misheard = whole_words = 0.0
    for _, start, end, first, last in SequenceMatcher(None, wanted, got, False).get_opcodes():
        ours, theirs = "".join(wanted[start:end]), "".join(got[first:last])
        if _has_figures(ours) and theirs:  # they may be said in any number of words
            others = (w for w in wanted[start:end] if len(w) >= MIN_WORD and not _has_figures(w))
            whole_words += sum(not get_close_matches(word, got[first:last]) for word in others)
            continue
        size = max(len(ours), len(theirs))
        misheard += size * (1 - SequenceMatcher(None, ours, theirs, False).ratio())
        whole_words += not (ours and theirs) and size >= MIN_WORD
    return whole_words + misheard / (MAX_MISHEARD * max(20, sum(map(len, wanted))))


def _has_figures(text: str) -> bool:
    return any(map(str.isdecimal, text))


def _words(text: str) -> list[str]:
    return WORD.findall(regex.sub("['\u2019]", "", text.casefold()))
