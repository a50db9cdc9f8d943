"""Speaks a text into a file, a piece at a time, so that a book takes no more memory than a page."""

import itertools
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from tqdm import tqdm

from voxcpm2_talker.audio.files import audio_writer, check_destination
from voxcpm2_talker.cli.flags import REQUEST_FLAGS
from voxcpm2_talker.cli.say import subtitles
from voxcpm2_talker.cli.say.drafts import draft_of
from voxcpm2_talker.engine.api import Engine, narrate
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, DEMO_NOTE, find_checkpoint
from voxcpm2_talker.inputs.request import Request, check_length
from voxcpm2_talker.machine.device import check_quantization, pick_device
from voxcpm2_talker.synthesis.segment_queue import Audio
from voxcpm2_talker.text import numbers
from voxcpm2_talker.text.script import segments_of
from voxcpm2_talker.text.segment_size import read_segment_size

ADAPTER = "adapter"
MAX_BATCH_SIZE = 16  # an engine gives one text half of its batch
HUGE_TEXT = 100_000  # characters, which in Chinese take half of the 12 hours that fit a wav


def say(args: Namespace) -> int:
    request = _request(args)
    _check_files(args)
    check_quantization(args.quantization, pick_device(args.device))  # before a download
    folder = _folder(args.model or DEFAULT_MODEL)
    pieces = len(segments_of(request, read_segment_size(folder)))
    engine = _engine(args, folder, 1 if pieces == 1 else min(2 * pieces, MAX_BATCH_SIZE))
    # Pieces end in bursts, so only the mean of the whole run gives the time that is left.
    with tqdm(desc="Speaking", total=pieces, unit="piece", delay=1, miniters=0, smoothing=0) as bar:
        session, chunks = narrate(engine, request, lambda: bar.update(0))
        with closing(chunks):
            is_huge = len(request.text) > HUGE_TEXT
            seconds = _write(chunks, args, engine.sample_rate, is_huge, bar.update)
    print(f"{args.output}: {seconds:.2f} s, seed {session.seed}")
    if session.finish_reason == "length":
        subject = "The take" if pieces == 1 else "A piece"
        print(f"{subject} ended at its length limit, so it may be cut short.", file=sys.stderr)
    return 0


def _request(args: Namespace) -> Request:
    options = {name: value for name in REQUEST_FLAGS if (value := getattr(args, name)) is not None}
    text = _read_text(args.file) if args.file else args.text
    check_length(len(text))
    if args.normalize:
        numbers.check_installed()
    return Request(text, lora=args.lora and ADAPTER, normalize=args.normalize, **options)


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        # The standard library's way to tell UTF-8, UTF-16 and UTF-32 apart, marked or not.
        return data.decode(json.detect_encoding(data)).strip()
    except OSError as error:
        raise TalkerError(f"--file: cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise TalkerError(
            f"--file: {path} is not Unicode text, at byte {error.start}; save it as UTF-8"
        ) from error


def _check_files(args: Namespace) -> None:
    check_destination(args.output)
    if args.subtitles:
        check_destination(args.subtitles, subtitles.FORMATS)
    elif args.subtitle_words or args.aligner:
        raise TalkerError("--subtitle-words and --aligner need --subtitles")
    if args.ref_audio and not args.ref_audio.exists():
        raise TalkerError(f"--ref-audio: there is no file {args.ref_audio}")


def _folder(model: str) -> Path:
    if model == "demo":
        print(DEMO_NOTE, file=sys.stderr)
    return find_checkpoint(model)


def _engine(args: Namespace, folder: Path, max_batch_size: int) -> Engine:
    machine = {name: getattr(args, name) for name in ("device", "dtype", "quantization", "aligner")}
    loras = {ADAPTER: args.lora} if args.lora else None
    return Engine(folder, max_batch_size=max_batch_size, loras=loras, **machine)


def _write(
    chunks: Iterator[Audio],
    args: Namespace,
    rate: int,
    is_huge: bool,
    on_piece: Callable[[], object],
) -> float:
    start = end = pieces = 0
    with ExitStack() as stack:
        cues = args.subtitles and stack.enter_context(draft_of(args.subtitles, lambda: pieces > 0))
        file = stack.enter_context(draft_of(args.output, lambda: pieces > 0))
        numbered = itertools.count(1)
        write = stack.enter_context(audio_writer(file.fileno(), args.output.suffix, rate, is_huge))
        for chunk in chunks:
            write(chunk.samples)
            end += len(chunk.samples)
            if chunk.ends_segment:
                pieces += 1
                on_piece()
            if chunk.ends_segment and cues:
                for span in _spans(chunk, start / rate, end / rate, args):
                    cue = subtitles.Cue(next(numbered), *span)
                    cues.write(cue.written_as(args.subtitles.suffix).encode())
            if chunk.ends_segment or not chunk.text:
                start = end
    return end / rate


def _spans(last: Audio, start: float, end: float, args: Namespace) -> Iterable[subtitles.Span]:
    """The cues of one segment, from its last chunk."""
    if not (args.subtitle_words or args.aligner):
        return [(start, end, last.text)]
    return subtitles.spans_of(last.text, last.words, args.subtitle_words or len(last.text))
