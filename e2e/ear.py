"""Listens to speech: its words with Whisper, and its voice by pitch."""

import re
from functools import cache, lru_cache

import librosa
import numpy as np
import soxr
import torch
from torchaudio.functional import edit_distance
from transformers import pipeline

WHISPER = "openai/whisper-base"
HOMOPHONES = {"won": "one", "to": "two", "too": "two", "for": "four", "ate": "eight"}
HOMOPHONES |= {"hear": "here", "weight": "wait", "inn": "in", "att": "at"}


@cache
def whisper(is_quick):
    dtype = torch.bfloat16 if is_quick and torch.cpu._is_avx512_bf16_supported() else torch.float32
    return pipeline("automatic-speech-recognition", WHISPER, device="cpu", dtype=dtype)


@cache
def numerals(tokenizer):
    """Returns the tokens to suppress, since "1015" does not say which words were spoken."""
    found = [i for token, i in tokenizer.get_vocab().items() if re.search("[0-9]", token)]
    return [i for i in found if i < tokenizer.eos_token_id]


def words_of(text):
    return [HOMOPHONES.get(word, word) for word in re.findall("[a-z]+", text.lower())]


def at_16_khz(samples, rate):
    return soxr.resample(np.asarray(samples, np.float32), rate, 16_000)


def transcribe(samples, rate=48_000, beams=1):
    """Returns the words that Whisper finds. One beam and bfloat16 each halve the time."""
    return list(_heard(at_16_khz(samples, rate).tobytes(), beams))


@lru_cache(32)
def _heard(data, beams):
    listen = whisper(is_quick=beams == 1)
    suppressed = [*listen.generation_config.suppress_tokens, *numerals(listen.tokenizer)]
    options = {"language": "en", "num_beams": beams, "max_new_tokens": 60}
    options["suppress_tokens"] = suppressed
    return words_of(listen(np.frombuffer(data, np.float32), generate_kwargs=options)["text"])


def word_errors(samples, text, beams=1):
    """Counts the words that are wrong, missing or extra."""
    return edit_distance(words_of(text), transcribe(samples, beams=beams))


def pitch(samples, rate=48_000):
    """Returns the median fundamental of the loud frames, in hertz."""
    audio = at_16_khz(samples, rate)
    loudness = librosa.feature.rms(y=audio, frame_length=1024, hop_length=256)[0]
    track = librosa.yin(audio, fmin=60, fmax=400, sr=16_000, frame_length=1024, hop_length=256)
    return np.median(track[loudness > loudness.max() / 3])
