"""How much of the demo Whisper understands: `python -m e2e.accuracy [MODEL [PRESET]]`."""

import random
import sys
import time

from e2e.ear import pitch, transcribe, word_errors, words_of
from e2e.voices import HERTZ, VOICES, voice_of
from voxcpm2_talker import Engine
from voxcpm2_talker.inputs.checkpoint import DEMO_WORDS

BEAMS = 5
WORDS = DEMO_WORDS.read_text().split()
DIGITS = WORDS[:10]
PARTS = {
    "hi": ["Hello,", "Good morning.", "Good evening!", "Welcome;", "Sorry,"],
    "which": ["the next", "the last", "the"],
    "what": ["train", "bus", "flight"],
    "goes": ["leaves", "arrives at", "leaves from", "is boarding at", "is now at"],
    "where": ["platform", "gate", "exit"],
    "n": DIGITS[1:],
    "m": DIGITS,
    "hour": [*DIGITS[1:], "ten", "eleven", "twelve"],
    "minutes": ["ten", "fifteen", "twenty", "thirty"],
    "side": ["north", "south"],
}
TEMPLATES = [
    "{hi} {which} {what} {goes} {where} {n} at {hour} {minutes}.",
    "{hi} {which} {what} from the {side} is delayed {minutes} minutes.",
    "Please wait here: {which} {what} arrives in {hour} minutes.",
    "Flight {n} {m} {hour} is ready at gate {n}, thank you!",
    "The {side} station is closing today at {hour}-{minutes}.",
    "Hello world! {which} {what} is on time today.",
]


def announcement(rng):
    return rng.choice(TEMPLATES).format(**{key: rng.choice(PARTS[key]) for key in PARTS})


def jumble(rng, least=5, most=12):
    return " ".join(rng.choices(WORDS, k=rng.randint(least, most))).capitalize() + "."


def sentences(make, count):
    rng, found = random.Random(0), {}
    while len(found) < count:
        if len(words_of(text := make(rng))) <= 12:
            found[text] = None
    return list(found)


def measure(engine, make, count=100):
    errors = words = right_voice = work = seconds = 0
    for seed, text in enumerate(sentences(make, count)):
        voice, options = VOICES[seed % len(VOICES)]
        began = time.perf_counter()
        speech = engine.speak(text, seed=seed, **options)
        work, seconds = work + time.perf_counter() - began, seconds + speech.seconds
        errors += word_errors(speech.audio, text, BEAMS)
        words += len(words_of(text))
        right_voice += voice_of(pitch(speech.audio)) == voice
    print(
        f"{make.__name__}: {1 - errors / words:.1%} of {words} words, "
        f"{right_voice} of {count} voices, real-time factor {work / seconds:.2f}"
    )


def count_exact(engine, voice, count=200):
    texts, missed = sentences(lambda rng: jumble(rng, 3, 5), count), 0
    for seed, text in enumerate(texts):
        audio = engine.speak(text, seed=seed, instructions=f"{voice} voice").audio
        if (heard := transcribe(audio, beams=BEAMS)) != words_of(text):
            missed += 1
            print(f"  {text} was heard as: {' '.join(heard)}")
    print(f"{voice} voice: {count - missed} of {count} short jumbles are exact")


if __name__ == "__main__":
    model, preset = [*sys.argv[1:], None, None][:2]
    demo = Engine(model or "demo", preset=preset or "exact")
    for name in HERTZ:
        count_exact(demo, name)
    measure(demo, announcement)
    measure(demo, jumble, count=30)
