"""Compares our word times with Whisper's: `python -m benchmarks.word_times`.

The reference is transformers' own alignment of what Whisper transcribes, so it shares no code with
ours. Only words that Whisper transcribed as they were written count. Needs the `train` group.
"""

import random
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import soxr
from transformers import pipeline

from training.candidates import load_piper
from voxcpm2_talker import Engine, Word
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.checkpoint import DEMO_WORDS
from voxcpm2_talker.synthesis.recognition.whisper import WhisperAligner
from voxcpm2_talker.synthesis.words import Aligner, estimate

BufferedSpeech = tuple[str, Samples, int]

WHISPER = "openai/whisper-base"
PIPER_VOICES = "en_US/john/medium/en_US-john-medium", "en_US/ljspeech/medium/en_US-ljspeech-medium"
FLUENT = """\
Thanks for calling, how can I help you today?
I have found your booking, and it looks as if the evening flight was moved to tomorrow morning.
Could you read me the last few digits on the back of your card?
Unfortunately that appointment is no longer available. Would Thursday afternoon suit you instead?
The parcel left our warehouse yesterday and should be with you before the weekend.
If the light is still blinking after a minute, unplug the router, wait a little, and try again.
She walked along the harbour until the rain began, then turned back towards the old hotel.
Nobody in the village could remember a colder winter, or a spring that came so suddenly.
I am sorry about the wait. A colleague from the accounts department will call you back shortly.
Your international transfer requires additional identification, which you can upload at any time.
We open at nine, close for lunch, and stay until the last customer has been served.
He said that it was a good idea but that he did not want to be the one to do it.
""".splitlines()


def demo_speech(count: int = 24) -> Iterator[BufferedSpeech]:
    engine = Engine("demo")
    rng = random.Random(0)
    for seed in range(count):
        text = " ".join(rng.choices(DEMO_WORDS.read_text().split(), k=rng.randint(4, 12))) + "."
        speech = engine.speak(text, seed=seed, voice=("alloy", "onyx")[seed % 2])
        yield text, speech.audio, speech.sample_rate


def fluent_speech() -> Iterator[BufferedSpeech]:
    for name in PIPER_VOICES:
        voice = load_piper(f"en/{name}.onnx")
        for text in FLUENT:
            parts = [chunk.audio_float_array for chunk in voice.synthesize(text)]
            yield text, np.concatenate(parts), voice.config.sample_rate


def whispers_words(whisper: Any, samples: Samples, rate: int) -> list[Word]:
    tokens = whisper.tokenizer.get_vocab().items()
    figures = [id for token, id in tokens if re.fullmatch(r"\D?\d+", token)]
    options = {"language": "en", "suppress_tokens": figures, "max_new_tokens": 60, "num_beams": 1}
    audio = soxr.resample(samples, rate, 16_000)
    chunks = whisper(audio, return_timestamps="word", generate_kwargs=options)["chunks"]
    return [Word(chunk["text"], *chunk["timestamp"]) for chunk in chunks if chunk["timestamp"][1]]


def errors(ours: list[Word], theirs: list[Word]) -> Iterator[tuple[float, float]]:
    """Yields the error of each matching word's start and end."""
    a, b = ([re.sub(r"\W", "", word.text.lower()) for word in each] for each in (ours, theirs))
    for at, to, size in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
        for one, other in zip(ours[at : at + size], theirs[to : to + size], strict=True):
            yield abs(one.start - other.start), abs(one.end - other.end)


def evenly(text: str, samples: Samples, rate: int) -> list[Word]:
    """Divides the time evenly among the words, as a client could do by itself."""
    edges = np.linspace(0, len(samples) / rate, len(text.split()) + 1).tolist()
    return list(map(Word, text.split(), edges[:-1], edges[1:]))


def main() -> None:
    whisper = pipeline("automatic-speech-recognition", WHISPER, device="cpu")
    methods: dict[str, Aligner] = {
        "even shares": evenly,
        "estimate": estimate,
        "aligner": WhisperAligner(WHISPER, "cpu"),
    }
    for name, speech in (("demo", demo_speech()), ("Piper", fluent_speech())):
        cases = [(spoken, whispers_words(whisper, *spoken[1:])) for spoken in speech]
        for method, align in methods.items():
            found = [pair for spoken, words in cases for pair in errors(align(*spoken), words)]
            starts, ends = np.percentile(1000 * np.array(found), [50, 90], axis=0).T.round()
            print(f"{name}, {method}: {len(found)} words; p50, p90 ms: start {starts}, end {ends}")


if __name__ == "__main__":
    main()
