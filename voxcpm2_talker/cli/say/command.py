"""From `say`'s flags to a preview, a recorded book, or one text spoken straight into a file."""

import json
import os
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from voxcpm2_talker.api.engine import Engine, aligner_of
from voxcpm2_talker.books import outputs
from voxcpm2_talker.books.lexicon_file import read_lexicon
from voxcpm2_talker.books.narrators import LocalNarrator, Narrator
from voxcpm2_talker.books.plan import Pauses, Plan, make_plan, pauses_of, request_of
from voxcpm2_talker.books.preview import previewed, segment_size_of
from voxcpm2_talker.books.production import Production, Recording, Settings
from voxcpm2_talker.books.proof import WHISPER
from voxcpm2_talker.cli.say.flags import REQUEST_FLAGS
from voxcpm2_talker.cli.say.progress import progress_bar
from voxcpm2_talker.cli.say.straight import say_straight
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, DEMO_NOTE, find_checkpoint
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.text.documents.document import Document
from voxcpm2_talker.text.documents.files import read_document, typed_document
from voxcpm2_talker.text.language import named
from voxcpm2_talker.text.segment_size import read_segment_size
from voxcpm2_talker.voices.mapped import announced_voices

ADAPTER = "adapter"
MAX_BATCH_SIZE = 16  # an engine gives one text half of its batch
MACHINE = "preset", "device", "dtype", "quantization"


def say(args: Namespace) -> int:
    document = _document(args)
    request = request_of(document, _options(args))
    pauses = pauses_of(document, args.output, args.paragraph_pause, args.heading_pause)
    if args.dry_run:
        return _preview(args, document, request, pauses)
    settings, folder = _settings(args, pauses), None if args.url else _folder(args)
    size = read_segment_size(folder) if folder else segment_size_of(args.model or DEFAULT_MODEL)
    pieces = len((plan := make_plan(document, request, size, pauses)).lines)
    if folder and _goes_straight(args, plan, request, settings):
        return say_straight(_engine(args, folder, pieces), request, pieces, settings)
    production = Production(document, request, plan, settings)
    narrator = LocalNarrator(_engine(args, folder, pieces)) if folder else _remote(args)
    with progress_bar(pieces) as bar:
        made = production.record(narrator, lambda done, _: bar.update(done - bar.n))
    _report(made, args)
    return 0


def _preview(args: Namespace, document: Document, request: Request, pauses: Pauses | None) -> int:
    plan = make_plan(document, request, segment_size_of(args.model or DEFAULT_MODEL), pauses)
    for segment in previewed(plan, request):
        print(json.dumps(asdict(segment), ensure_ascii=sys.stdout.encoding.lower() != "utf-8"))
    return 0


def _document(args: Namespace) -> Document:
    if args.file:
        document = read_document(args.file, args.encoding, args.markdown)
    else:
        document = typed_document(args.text, args.markdown)
    document.title, document.author = args.title or document.title, args.author or document.author
    try:
        document.cover = args.cover.read_bytes() if args.cover else document.cover
    except OSError as error:
        raise TalkerError(f"--cover: cannot read {args.cover}: {error.strerror}") from error
    if document.skipped:
        print(f"Not read: {', '.join(map(repr, document.skipped))}", file=sys.stderr)
    return document


def _options(args: Namespace) -> Any:
    if args.language and args.language.lower() != "auto" and not named(args.language):
        raise TalkerError(f"--language takes a code such as de, or a name, not {args.language!r}")
    options = {name: value for name in REQUEST_FLAGS if (value := getattr(args, name)) is not None}
    lora = args.lora and (str(args.lora) if args.url else ADAPTER)
    lexicon = args.lexicon and read_lexicon(args.lexicon)
    return options | {"lora": lora, "normalize": args.normalize, "lexicon": lexicon}


def _settings(args: Namespace, pauses: Pauses | None) -> Settings:
    if not args.subtitles and (args.subtitle_words or args.aligner):
        raise TalkerError("--subtitle-words and --aligner need --subtitles")
    if args.ref_audio and not args.ref_audio.exists():
        raise TalkerError(f"--ref-audio: there is no file {args.ref_audio}")
    if args.url and any(getattr(args, name) for name in MACHINE):
        raise TalkerError(
            "a server's preset, device, dtype and quantization are set where it starts"
        )
    mapped_clips = [] if args.url else [clip.expanduser() for clip in announced_voices().values()]
    return Settings(
        args.output,
        args.parts,
        args.redo,
        args.check_model or (WHISPER if args.check else None),
        args.loudness,
        pauses,
        f".{args.chapter_format}",
        args.subtitles,
        args.subtitle_words or (sys.maxsize if args.aligner else None),
        args.file,
        [*filter(None, (args.ref_audio, args.lexicon, args.cover)), *mapped_clips],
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
    # Before a download, since it refuses a quantization that the device does not have.
    find_preset(args.preset).quantization(pick_device(args.device).type, args.quantization)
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

    key = args.api_key or os.environ.get("VLLM_API_KEY")
    return RemoteNarrator(args.url, key, aligner_of(args.aligner, "cpu"))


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
