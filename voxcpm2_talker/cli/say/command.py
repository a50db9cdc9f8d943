"""Runs `say`: it previews a text, speaks it into one file, or records it as a book."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

from voxcpm2_talker.api import bridge
from voxcpm2_talker.api.base import aligner_of, internals_of
from voxcpm2_talker.api.engine import Engine
from voxcpm2_talker.books.dubbing import is_dubbed, pauses_for
from voxcpm2_talker.books.formats import outputs
from voxcpm2_talker.books.lexicon_file import read_lexicon
from voxcpm2_talker.books.listing import listed
from voxcpm2_talker.books.options import RecordOptions
from voxcpm2_talker.books.plan import Pauses, Plan, make_plan, request_of
from voxcpm2_talker.books.preview import segment_size_of
from voxcpm2_talker.books.recording import check_book, record_book
from voxcpm2_talker.books.remote import RemoteSource
from voxcpm2_talker.books.selection import Selection
from voxcpm2_talker.books.writer import BookWriter
from voxcpm2_talker.cli.say import notes
from voxcpm2_talker.cli.say.flags import REQUEST_FLAGS
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, DEMO_NOTE, find_checkpoint
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.recognition.transcriber import WHISPER
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.text.documents.document import Document
from voxcpm2_talker.text.documents.files import document_from_text, read_document
from voxcpm2_talker.text.language import named
from voxcpm2_talker.text.segment_size import read_segment_size
from voxcpm2_talker.voices.mapped import clips_from_environment

ADAPTER = "adapter"
MAX_BATCH_SIZE = 16  # an engine gives one text half of its batch
MACHINE = "preset", "device", "dtype", "quantization"


def say(args: Namespace) -> int:
    document = _document(args)
    request = request_of(document, _options(args))
    pauses = pauses_for(document, args.output, args.paragraph_pause, args.heading_pause)
    if args.dry_run:
        size = segment_size_of(args.model or DEFAULT_MODEL)
        plan = make_plan(document, request, size, pauses)
        if not args.url:
            notes.tell(notes.on_voices([request.voice, *plan.voices]))
        _print_preview(Selection.of(plan, args.chapters))
        return 0
    options = _record_options(args, pauses)
    folder = None if args.url else _folder(args)
    size = read_segment_size(folder) if folder else segment_size_of(args.model or DEFAULT_MODEL)
    plan = make_plan(document, request, size, pauses)
    selection = Selection.of(plan, args.chapters)
    if folder and _needs_no_parts(args, plan, options):
        _say_text(_engine(args, folder, len(plan.segments)), selection, options)
    else:
        _say_book(args, folder, selection, options)
    return 0


def _print_preview(selection: Selection) -> None:
    notes.tell(notes.on_chapters(list(selection.plan.chapters.values())))
    is_ascii = sys.stdout.encoding.lower() != "utf-8"
    for segment in listed(selection):
        print(notes.escaped(json.dumps(asdict(segment), ensure_ascii=is_ascii)))


def _say_text(engine: Engine, selection: Selection, options: RecordOptions) -> None:
    """Speaks the document as one request into one file, and keeps nothing beside it."""
    synthesizer, aligner, _ = internals_of(engine)
    request = selection.plan.request
    session = SynthesisSession(synthesizer, request, "segments", aligner=aligner).close()
    bridge.run(session.prepare())
    with (
        _progress_bar(session.segment_count) as bar,
        closing(bridge.audio_of(session, lambda: bar.update(0))) as chunks,
    ):
        seconds = BookWriter(selection, options, session.sample_rate).write(_counted(chunks, bar))
    print(f"{options.output}: {seconds:.2f} s, seed {session.seed}")
    if session.finish_reason == "length":
        subject = "The speech" if session.segment_count == 1 else "A segment"
        print(f"{subject} ended at its length limit, so it may be cut short.", file=sys.stderr)


def _counted(chunks: Iterable[Audio], bar: "tqdm[NoReturn]") -> Iterator[Audio]:
    for chunk in chunks:
        yield chunk
        bar.update(chunk.ends_segment)


def _say_book(
    args: Namespace, folder: Path | None, selection: Selection, options: RecordOptions
) -> None:
    check_book(selection, options)
    source: Synthesizer | RemoteSource
    if folder:
        source, aligner, _ = internals_of(_engine(args, folder, len(selection.segments)))
    else:
        source = RemoteSource(args.url, args.api_key or os.environ.get("VLLM_API_KEY"))
        aligner = aligner_of(args.aligner, str(pick_device(args.device if args.aligner else "cpu")))
    with _progress_bar(len(selection.segments)) as bar:
        made = record_book(
            selection, options, source, aligner, lambda done, _: bar.update(done - bar.n)
        )
    print(f"{args.output}: {made.seconds:.2f} s, seed {made.seed}")
    notes.tell(notes.on_recording(made))


def _progress_bar(segments: int) -> "tqdm[NoReturn]":
    """Makes a bar that goes by the mean speed of the whole run, since segments end in bursts."""
    return tqdm(desc="Speaking", total=segments, unit="segment", delay=1, miniters=0, smoothing=0)


def _document(args: Namespace) -> Document:
    cast = dict(args.cast)
    for name, voice in args.cast:
        if cast[name] != voice:
            raise TalkerError(f"--cast gives {name!r} two voices")
    if args.file:
        document = read_document(args.file, args.encoding, args.markdown, cast)
    else:
        document = document_from_text(args.text, args.markdown, cast)
    document.title = args.title or document.title
    document.author = args.author or document.author
    try:
        document.cover = args.cover.read_bytes() if args.cover else document.cover
    except OSError as error:
        raise TalkerError(f"--cover: cannot read {args.cover}: {error.strerror}") from error
    notes.tell(notes.on_skipped(document.skipped))
    return document


def _options(args: Namespace) -> Any:
    if args.language and args.language.lower() != "auto" and not named(args.language):
        raise TalkerError(f"--language takes a code such as de, or a name, not {args.language!r}")
    options = {name: value for name in REQUEST_FLAGS if (value := getattr(args, name)) is not None}
    lora = args.lora and (str(args.lora) if args.url else ADAPTER)
    lexicon = args.lexicon and read_lexicon(args.lexicon)
    return options | {"lora": lora, "normalize": args.normalize, "lexicon": lexicon}


def _record_options(args: Namespace, pauses: Pauses | None) -> RecordOptions:
    if not args.subtitles and (args.subtitle_words or args.aligner):
        raise TalkerError("--subtitle-words and --aligner need --subtitles")
    if args.ref_audio and not args.ref_audio.exists():
        raise TalkerError(f"--ref-audio: there is no file {args.ref_audio}")
    runs_whisper = args.check or args.check_model or args.aligner  # here, on `--device`
    of_the_server = [name for name in MACHINE if name != "device" or not runs_whisper]
    if args.url and any(getattr(args, name) for name in of_the_server):
        raise TalkerError(
            "a server's preset, device, dtype and quantization are set where it starts"
        )
    mapped_clips = (
        [] if args.url else [clip.expanduser() for clip in clips_from_environment().values()]
    )
    return RecordOptions(
        args.output,
        args.parts,
        args.redo,
        args.check_model or (WHISPER if args.check else None),
        args.device,
        args.loudness,
        pauses,
        f".{args.chapter_format}",
        args.subtitles,
        args.subtitle_words or (sys.maxsize if args.aligner else None),
        args.file,
        [*filter(None, (args.ref_audio, args.lexicon, args.cover)), *mapped_clips],
        args.max_speed,
        args.watermark,
    )


def _needs_no_parts(args: Namespace, plan: Plan, options: RecordOptions) -> bool:
    """Whether there is nothing worth resuming: the text was typed, is one segment or is capped."""
    if is_dubbed(plan) or args.chapters or args.max_speed is not None:
        return False
    is_capped = plan.request.max_new_tokens is not None
    is_small = not args.file or len(plan.segments) == 1 or is_capped
    pauses = args.paragraph_pause or args.heading_pause if is_capped else options.pauses
    wishes = pauses, options.parts, options.redo, options.whisper, options.lufs
    is_book = any(wishes) or any(plan.voices) or outputs.has_chapters(args.output)
    return is_small and not is_book


def _folder(args: Namespace) -> Path:
    # Before a download, since it refuses a quantization that the device does not have.
    find_preset(args.preset).quantization(pick_device(args.device).type, args.quantization)
    if args.model == "demo":
        print(DEMO_NOTE, file=sys.stderr)
    return find_checkpoint(args.model or DEFAULT_MODEL)


def _engine(args: Namespace, folder: Path, segments: int) -> Engine:
    machine = {name: getattr(args, name) for name in (*MACHINE, "aligner", "watermark")}
    loras = {ADAPTER: args.lora} if args.lora else None
    batch = 1 if segments == 1 else min(2 * segments, MAX_BATCH_SIZE)
    return Engine(folder, max_batch_size=batch, loras=loras, **machine)
