"""`voxcpm2-talker detect`: looks for the watermark in a file, and exits as `grep` does."""

import sys
import traceback
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from voxcpm2_talker.audio.decoder import decoding_errors, read_blocks, read_header
from voxcpm2_talker.audio.downmix import Block, Samples
from voxcpm2_talker.audio.opening import errors_about, open_audio
from voxcpm2_talker.audio.stages import NO_SAMPLES, Resampler
from voxcpm2_talker.audio.watermark.detector import Detector
from voxcpm2_talker.errors import TalkerError

FOUND = 0
NOT_FOUND = 1
FAILED = 2
RATE = 8000  # the mark lies below 2 kHz


def detect(args: Namespace) -> int:
    try:
        second = find_in_file(Detector(), args.file)
    except TalkerError as error:
        print(f"voxcpm2-talker: {error}", file=sys.stderr)
        return FAILED
    except Exception:  # Python would exit with 1, which calls the file unmarked
        traceback.print_exc()
        return FAILED
    if second is None:
        print("No watermark was found.")
        return NOT_FOUND
    print(f"The watermark was found at {second:.1f} s.")
    return FOUND


def find_in_file(detector: Detector, path: Path) -> float | None:
    """Returns the second at which the mark is found in the mean of a file's channels, or None."""
    try:
        with open_audio(path) as file, errors_about(path), decoding_errors():
            rate, _ = read_header(file)
            with closing(read_blocks(file)) as blocks:
                return detector.find(_resampled(blocks, rate), RATE)
    except OSError as error:
        raise TalkerError(f"cannot read {path}: {error.strerror}") from error


def _resampled(blocks: Iterable[Block], rate: int) -> Iterator[Samples]:
    resample = Resampler(rate, RATE)
    for block in blocks:
        yield resample(block.mean(1), False)
    yield resample(NO_SAMPLES, True)
