"""Measures the watermark: `python -m benchmarks.watermark [--speech DIR] [--unmarked DIR]`.

It prints the mark's level, what it survives, and false alarms. With `--timing` it prints instead
what the mark costs a stream, as ratios to the same engine without it.
"""

import asyncio
import io
import random
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soxr

from voxcpm2_talker import Engine
from voxcpm2_talker.api.base import internals_of
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.decoder import read_blocks, read_header
from voxcpm2_talker.audio.encoders import TELEPHONE_RATE, Encoder, Encoding
from voxcpm2_talker.audio.stages import Stretcher
from voxcpm2_talker.audio.watermark.detector import Detector
from voxcpm2_talker.audio.watermark.marker import SegmentMarker, Watermarker
from voxcpm2_talker.inputs.checkpoint import DEMO_WORDS

Sound = tuple[Samples, int]  # and its rate
Change = Callable[[Samples], Sound]

RATE = 48_000
PATCH_SECONDS = 0.16
ENDINGS = ".wav", ".flac", ".mp3", ".ogg"
ROUNDS = 20


def texts(count: int) -> list[str]:
    rng = random.Random(0)
    words = DEMO_WORDS.read_text().split()
    return [" ".join(rng.choices(words, k=10)) + "." for _ in range(count)]


def demo_speech() -> list[Samples]:
    engine = Engine("demo")
    voices = "alloy", "onyx"
    return [
        engine.speak(text, seed=n, voice=voices[n % 2]).audio for n, text in enumerate(texts(10))
    ]


def decoded(data: bytes) -> Sound:
    file = io.BytesIO(data)
    rate, _ = read_header(file)
    return np.concatenate(list(read_blocks(file))).mean(1), rate


def sounds_in(folder: Path) -> Iterator[Sound]:
    for path in sorted(folder.rglob("*")):
        if path.suffix in ENDINGS:
            yield decoded(path.read_bytes())


def marked(watermarker: Watermarker, samples: Samples, rate: int) -> Samples:
    """Marks the samples a patch at a time, as in a stream."""

    async def mark() -> Samples:
        marker = SegmentMarker(watermarker, rate)
        size = round(PATCH_SECONDS * rate)
        patches = np.split(samples, range(size, len(samples), size))
        return np.concatenate([await marker(patch, patch is patches[-1]) for patch in patches])

    return asyncio.run(mark())


def through(encoding: Encoding, samples: Samples, rate: int = RATE) -> Sound:
    encoder = Encoder(file := io.BytesIO(), encoding)
    encoder.write(soxr.resample(samples, rate, encoding.rate))
    encoder.close()
    return decoded(file.getvalue())


def over_a_line(samples: Samples) -> Sound:
    """Keeps 300 to 3,400 Hz, as an analogue line does, and encodes that as mu-law."""
    hertz = np.fft.rfftfreq(len(samples), 1 / RATE)
    band = np.fft.irfft(np.fft.rfft(samples) * ((hertz > 300) & (hertz < 3400)))
    return through(Encoding("wav", TELEPHONE_RATE, "mulaw"), band.astype(np.float32))


def middle(seconds: float, samples: Samples) -> Sound:
    size = round(seconds * RATE)
    return samples[max(0, len(samples) - size) // 2 :][:size], RATE


def stretched(speed: float, samples: Samples) -> Sound:
    return Stretcher(RATE, speed)(samples, True), RATE


def noisy(decibels: float, samples: Samples) -> Sound:
    noise = np.random.default_rng(0).normal(0, samples.std() / 10 ** (decibels / 20), len(samples))
    return (samples + noise).astype(np.float32), RATE


def changes() -> dict[str, Change]:
    codecs = [("mp3", 128), ("mp3", 64), ("mp3", 32), ("aac", 64), ("opus", 32), ("opus", 16)]
    return {
        "unchanged": lambda samples: (samples, RATE),
        **{
            f"{name} at {bits} kbit/s": partial(through, Encoding(name, RATE, bit_rate=1000 * bits))
            for name, bits in codecs
        },
        "converted to mu-law": partial(through, Encoding("wav", TELEPHONE_RATE, "mulaw")),
        "the same, 300 to 3,400 Hz": over_a_line,
        **{f"cut to {seconds} s": partial(middle, seconds) for seconds in (3, 2, 1)},
        **{f"stretched later by {speed}": partial(stretched, speed) for speed in (0.8, 1.25, 2)},
        **{f"white noise {level} dB down": partial(noisy, level) for level in (30, 10)},
        "20 dB quieter": lambda samples: (samples / np.float32(10), RATE),
        "pitch 5% higher": lambda samples: (samples, round(1.05 * RATE)),
    }


def is_found(detector: Detector, sound: Sound) -> bool:
    return detector.find([soxr.resample(*sound, TELEPHONE_RATE)], TELEPHONE_RATE) is not None


def print_survival(detector: Detector, name: str, speech: list[Samples]) -> None:
    mark = partial(marked, Watermarker())
    copies = [mark(samples, RATE) for samples in speech]
    pairs = list(zip(speech, copies, strict=True))
    level = np.median([20 * np.log10((copy - plain).std() / plain.std()) for plain, copy in pairs])
    peak = max(20 * np.log10(np.abs(copy).max() / np.abs(plain).max()) for plain, copy in pairs)
    seconds = sum(map(len, speech)) / RATE
    print(f"{name}, {seconds:.0f} s: mark at {level:.1f} dB, peaks up to {peak:+.1f} dB")

    def count(change: str, sounds: Iterator[Sound]) -> None:
        print(f"  {change}: {sum(is_found(detector, each) for each in sounds)} of {len(speech)}")

    count("unmarked", ((plain, RATE) for plain in speech))
    mulaw = Encoding("wav", TELEPHONE_RATE, "mulaw")
    narrow = (mark(soxr.resample(plain, RATE, mulaw.rate), mulaw.rate) for plain in speech)
    count("asked for as mu-law", (through(mulaw, each, mulaw.rate) for each in narrow))
    count("asked for at speed 2", ((mark(*stretched(2, plain)), RATE) for plain in speech))
    for change, apply in changes().items():
        count(change, map(apply, copies))


def print_alarms(detector: Detector, folder: Path) -> None:
    results = [(is_found(detector, sound), len(sound[0]) / sound[1]) for sound in sounds_in(folder)]
    alarms, seconds = np.sum(results, axis=0)
    print(f"{folder}: {alarms:.0f} false alarms in {len(results)} files of {seconds:.0f} s in all")


def timed(engine: Engine, text: str) -> tuple[float, float]:
    """Returns a stream's seconds to first audio, and its real-time factor."""
    began = time.perf_counter()
    chunks = [
        (time.perf_counter() - began, len(each.audio)) for each in engine.stream(text, seed=0)
    ]
    first = next(at for at, length in chunks if length)
    return first, chunks[-1][0] * engine.sample_rate / sum(length for _, length in chunks)


def print_timing(model: str) -> None:
    engine = Engine(model, watermark=True)
    synthesizer = internals_of(engine).synthesizer
    watermarkers = None, synthesizer.watermarker
    times = np.empty((ROUNDS, 2, 2))
    for index, text in enumerate(texts(ROUNDS)):
        for side in (index % 2, 1 - index % 2):
            synthesizer.watermarker = watermarkers[side]
            times[index, side] = timed(engine, text)
    plain, with_mark = np.median(times, axis=0)
    for name, before, after in zip(("first audio, s", "RTF"), plain, with_mark, strict=True):
        print(
            f"{name}: {before:.4f} without, {after:.4f} with the mark: {after / before:.2f} times"
        )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    folders = partial(parser.add_argument, type=Path, action="append", default=[], metavar="DIR")
    folders("--speech", help="recordings to mark, besides the demo's; repeatable")
    folders("--unmarked", help="recordings of any kind that have no mark; repeatable")
    parser.add_argument("--timing", nargs="?", const="demo", metavar="MODEL")
    args = parser.parse_args()
    if args.timing:
        print_timing(args.timing)
        return
    detector = Detector()
    print_survival(detector, "demo", demo_speech())
    for folder in args.speech:
        speech = [soxr.resample(*sound, RATE) for sound in sounds_in(folder)]
        print_survival(detector, str(folder), speech)
    for folder in args.unmarked:
        print_alarms(detector, folder)


if __name__ == "__main__":
    main()
