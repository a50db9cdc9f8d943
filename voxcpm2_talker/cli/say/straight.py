"""Speaks one plain text into a file, a piece at a time, and keeps nothing beside it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing

from voxcpm2_talker.api.engine import Engine, narrate
from voxcpm2_talker.books import outputs, subtitles
from voxcpm2_talker.books.production import Settings
from voxcpm2_talker.cli.say.progress import progress_bar
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.synthesis.segment_queue import Audio
from voxcpm2_talker.text.documents.document import Document


def say_straight(engine: Engine, request: Request, pieces: int, settings: Settings) -> int:
    with progress_bar(pieces) as bar:
        session, chunks = narrate(engine, request, lambda: bar.update(0))
        with closing(chunks):
            document = Document([], typed=request.text)
            seconds = _write(chunks, settings, engine.sample_rate, document, bar.update)
    print(f"{settings.output}: {seconds:.2f} s, seed {session.seed}")
    if session.finish_reason == "length":
        subject = "The take" if pieces == 1 else "A piece"
        print(f"{subject} ended at its length limit, so it may be cut short.", file=sys.stderr)
    return 0


def _write(
    chunks: Iterator[Audio],
    settings: Settings,
    rate: int,
    document: Document,
    on_piece: Callable[[], object],
) -> float:
    start = end = pieces = 0
    with (
        subtitles.writing(settings.subtitles, settings.subtitle_words, lambda: pieces > 0) as cues,
        outputs.one_file(settings.output, rate, document, lambda: pieces > 0) as output,
    ):
        for chunk in chunks:
            output.write(chunk.samples)
            end += len(chunk.samples)
            if chunk.ends_segment:
                pieces += 1
                on_piece()
            if chunk.ends_segment and cues:
                cues.add(chunk.text, start / rate, end / rate, chunk.words)
            if chunk.ends_segment or not chunk.text:
                start = end
    return end / rate
