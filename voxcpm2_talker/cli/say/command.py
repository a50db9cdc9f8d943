"""From `say`'s flags to a preview, a recorded book, or one text spoken straight into a file."""

import json
import os
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from voxcpm2_talker.books import outputs
from voxcpm2_talker.books.book import WHISPER, Book, segment_size_of
from voxcpm2_talker.books.lexicon_file import read_lexicon
from voxcpm2_talker.books.narrators import LocalNarrator, Narrator
from voxcpm2_talker.books.plan import Plan, make_plan
from voxcpm2_talker.books.production import Recording, Settings, check_plan, record
from voxcpm2_talker.cli.flags import REQUEST_FLAGS
from voxcpm2_talker.cli.say.straight import say_straight
from voxcpm2_talker.engine.api import Engine, aligner_of
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, DEMO_NOTE, find_checkpoint
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.machine.device import check_quantization, pick_device
from voxcpm2_talker.text.language import named
from voxcpm2_talker.text.segment_size import read_segment_size

ADAPTER = "adapter"
MAX_BATCH_SIZE = 16  # an engine gives one text half of its batch
MACHINE = "device", "dtype", "quantization"


def say(args: Namespace) -> int:
    book, options = _book(args), _options(args)
    if args.dry_run:
        pauses = {"paragraph_pause": args.paragraph_pause, "heading_pause": args.heading_pause}
        for segment in book.preview(args.model or DEFAULT_MODEL, args.output, **pauses, **options):
            print(json.dumps(asdict(segment), ensure_ascii=sys.stdout.encoding.lower() != "utf-8"))
        return 0
    request, settings, document = book._request(options), _settings(args, book), book._described()
    folder = None if args.url else _folder(args)
    size = read_segment_size(folder) if folder else segment_size_of(args.model or DEFAULT_MODEL)
    plan = make_plan(document, request, size, settings.pauses)
    if folder and _goes_straight(args, plan, request, settings):
        engine = _engine(args, folder, len(plan.lines))
        return say_straight(engine, request, len(plan.lines), settings)
    check_plan(plan, document, request, settings)
    narrator = LocalNarrator(_engine(args, folder, len(plan.lines))) if folder else _remote(args)
    # Pieces end in bursts, so only the mean of the whole run gives the time that is left.
    with tqdm(
        desc="Speaking", total=len(plan.lines), unit="piece", delay=1, miniters=0, smoothing=0
    ) as bar:
        made = record(
            document, request, narrator, settings, lambda done, _: bar.update(done - bar.n)
        )
    _report(made, args)
    return 0


def _book(args: Namespace) -> Book:
    if args.file:
        book = Book.read(args.file, encoding=args.encoding, markdown=args.markdown)
    else:
        book = Book(args.text, markdown=args.markdown)
    book.title, book.author = args.title or book.title, args.author or book.author
    try:
        book.cover = args.cover.read_bytes() if args.cover else book.cover
    except OSError as error:
        raise TalkerError(f"--cover: cannot read {args.cover}: {error.strerror}") from error
    if book.skipped:
        print(f"Not read: {', '.join(map(repr, book.skipped))}", file=sys.stderr)
    return book


def _options(args: Namespace) -> Any:
    if args.language and args.language.lower() != "auto" and not named(args.language):
        raise TalkerError(f"--language takes a code such as de, or a name, not {args.language!r}")
    options = {name: value for name in REQUEST_FLAGS if (value := getattr(args, name)) is not None}
    lora = args.lora and (str(args.lora) if args.url else ADAPTER)
    lexicon = args.lexicon and read_lexicon(args.lexicon)
    return options | {"lora": lora, "normalize": args.normalize, "lexicon": lexicon}


def _settings(args: Namespace, book: Book) -> Settings:
    if not args.subtitles and (args.subtitle_words or args.aligner):
        raise TalkerError("--subtitle-words and --aligner need --subtitles")
    if args.ref_audio and not args.ref_audio.exists():
        raise TalkerError(f"--ref-audio: there is no file {args.ref_audio}")
    if args.url and any(getattr(args, name) for name in MACHINE):
        raise TalkerError("a server's device, dtype and quantization are set where it starts")
    return Settings(
        args.output,
        args.parts,
        args.redo,
        args.check_model or (WHISPER if args.check else None),
        args.loudness,
        book._pauses(args.output, args.paragraph_pause, args.heading_pause),
        f".{args.chapter_format}",
        args.subtitles,
        args.subtitle_words or (sys.maxsize if args.aligner else None),
    )


def _goes_straight(args: Namespace, plan: Plan, request: Request, settings: Settings) -> bool:
    """A text that was typed, is one segment or is capped has nothing worth resuming."""
    is_capped = request.max_new_tokens is not None
    is_small = not args.file or len(plan.lines) == 1 or is_capped
    pauses = args.paragraph_pause or args.heading_pause if is_capped else settings.pauses
    wishes = pauses, settings.parts, settings.redo, settings.whisper, settings.lufs
    has_one_voice = not any(line.voice for line in plan.lines)
    return is_small and has_one_voice and not (any(wishes) or outputs.has_chapters(args.output))


def _folder(args: Namespace) -> Path:
    check_quantization(args.quantization, pick_device(args.device))  # before a download
    if args.model == "demo":
        print(DEMO_NOTE, file=sys.stderr)
    return find_checkpoint(args.model or DEFAULT_MODEL)


def _engine(args: Namespace, folder: Path, pieces: int) -> Engine:
    machine = {name: getattr(args, name) for name in (*MACHINE, "aligner")}
    loras = {ADAPTER: args.lora} if args.lora else None
    batch = 1 if pieces == 1 else min(2 * pieces, MAX_BATCH_SIZE)
    return Engine(folder, max_batch_size=batch, loras=loras, **machine)


def _remote(args: Namespace) -> Narrator:
    from voxcpm2_talker.books.remote import RemoteNarrator

    key, size = (
        args.api_key or os.environ.get("VLLM_API_KEY"),
        segment_size_of(args.model or DEFAULT_MODEL),
    )
    return RemoteNarrator(args.url, key, size, aligner_of(args.aligner, "cpu"))


def _report(made: Recording, args: Namespace) -> None:
    print(f"{args.output}: {made.seconds:.2f} s, seed {made.seed}")
    kept = made.segments - len(made.made)
    notes = [f"{len(made.made)} pieces were made, and {kept} were kept in {made.parts}"]
    if made.cut_short:
        numbers = ", ".join(map(str, made.cut_short))
        notes.append(f"A piece ended at its length limit, so it may be cut short: {numbers}")
    notes += [
        f"Piece {index} stays bad. It was heard as {heard!r}"
        for index, heard in made.misheard.items()
    ]
    if made.misheard:
        notes.append(f"To try those again, add --redo {','.join(map(str, made.misheard))}")
    print(*notes, sep="\n", file=sys.stderr)
