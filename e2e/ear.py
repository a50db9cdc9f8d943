"""Listens to speech: its words with Whisper, and its voice by pitch."""

import re
from functools import cache, lru_cache

import librosa
import numpy as np
import soxr
from torchaudio.functional import edit_distance
from transformers import pipeline

HOMOPHONES = {"won": "one", "to": "two", "too": "two", "for": "four", "ate": "eight"}
HOMOPHONES |= {"hear": "here", "weight": "wait", "inn": "in", "att": "at"}


@cache
def whisper():
    return pipeline("automatic-speech-recognition", "openai/whisper-base", device="cpu")


@cache
def numerals():
    """Whisper may not write them, since "1015" does not say which words were spoken."""
    tokenizer = whisper().tokenizer
    found = [i for token, i in tokenizer.get_vocab().items() if re.search("[0-9]", token)]
    return [i for i in found if i < tokenizer.eos_token_id]


def words_of(text):
    return [HOMOPHONES.get(word, word) for word in re.findall("[a-z]+", text.lower())]


def at_16_khz(samples, rate):
    return soxr.resample(np.asarray(samples, np.float32), rate, 16_000)


def transcribe(samples, rate=48_000, beams=1):
    """One beam takes half the time of five, and is enough for the tests' sentences."""
    return list(_heard(at_16_khz(samples, rate).tobytes(), beams))


@lru_cache(32)
def _heard(data, beams):
    suppressed = [*whisper().generation_config.suppress_tokens, *numerals()]
    options = {"language": "en", "num_beams": beams, "max_new_tokens": 60}
    options["suppress_tokens"] = suppressed
    return words_of(whisper()(np.frombuffer(data, np.float32), generate_kwargs=options)["text"])


def word_errors(samples, text, beams=1):
    """Words that are wrong, missing or extra."""
    return edit_distance(words_of(text), transcribe(samples, beams=beams))


def pitch(samples, rate=48_000):
    """The median fundamental of the loud frames, in hertz."""
    audio = at_16_khz(samples, rate)
    loudness = librosa.feature.rms(y=audio, frame_length=1024, hop_length=256)[0]
    track = librosa.yin(audio, fmin=60, fmax=400, sr=16_000, frame_length=1024, hop_length=256)
    return np.median(track[loudness > loudness.max() / 3])
