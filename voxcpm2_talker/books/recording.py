"""Records a book: a session speaks its plan through the cache, and a writer gets the audio."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path

from voxcpm2_talker.api import bridge
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.drafts import leftover_drafts
from voxcpm2_talker.audio.files import check_not_an_input, is_same_file
from voxcpm2_talker.books.caching.cache import BookCache
from voxcpm2_talker.books.caching.identity import BookText
from voxcpm2_talker.books.caching.manifest import Manifest
from voxcpm2_talker.books.caching.migration import Migration, add_legacy_entry
from voxcpm2_talker.books.caching.parts import PartsFolder
from voxcpm2_talker.books.caching.speakers import Identify, Speakers, local_speaker
from voxcpm2_talker.books.caching.survey import Survey
from voxcpm2_talker.books.dubbing import Misfit, Track, is_dubbed
from voxcpm2_talker.books.formats import outputs
from voxcpm2_talker.books.levelling import Gains, find_gains
from voxcpm2_talker.books.marking import BookMarker
from voxcpm2_talker.books.options import RecordOptions
from voxcpm2_talker.books.plan import Plan
from voxcpm2_talker.books.proof import Checker
from voxcpm2_talker.books.remote import RemoteSource
from voxcpm2_talker.books.selection import SelectedCache, Selection
from voxcpm2_talker.books.writer import BookWriter
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import MAX_SPEED, TEXT_TO_COME
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.postprocess import Levels
from voxcpm2_talker.synthesis.segment import SegmentCache
from voxcpm2_talker.synthesis.session import SegmentPlan, SynthesisSession
from voxcpm2_talker.synthesis.source import SharedClip
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.synthesis.words import Aligner, Word

Progress = Callable[[int, int], object]  # of the segments that are done, and of all


@dataclass(frozen=True)
class Recording:
    """What a run of `Book.record` did. Segments are numbered from 1."""

    seconds: float
    seed: int
    segments: int  # of the chapters that were asked for, and any others that it had to make
    made: tuple[int, ...]  # the others were kept from an earlier run
    cut_short: tuple[int, ...]
    misheard: dict[int, str]  # Whisper's transcripts of those that stayed bad
    parts: Path
    misfits: tuple[Misfit, ...] = ()  # the cues of a subtitle file that are late or overrun


def check_book(selection: Selection, options: RecordOptions) -> None:
    """Refuses a book that cannot be recorded so. It is cheap, and needs no model."""
    plan = selection.plan
    count = len(plan.segments)
    if plan.request.max_new_tokens is not None:
        raise RequestError("max_new_tokens would cut a book short; it is only for one plain text")
    if strays := sorted(set(options.redo) - set(range(1, count + 1))):
        raise RequestError(f"there is no segment {strays[0]} to redo, only 1 to {count}")
    if strays := sorted(number for number in options.redo if number - 1 not in selection.segments):
        raise RequestError(f"segment {strays[0]} to redo is not in the chapters that are asked for")
    if options.max_speed is not None:
        _check_max_speed(plan, options.max_speed)
    if plan.document.cover and options.output.suffix.lower() == outputs.M4B:
        from voxcpm2_talker.books.formats.m4b import describe_cover

        describe_cover(plan.document.cover)
    _check_outputs(plan, options, options.inputs)


def _check_max_speed(plan: Plan, max_speed: float) -> None:
    speed = plan.request.speed
    if not is_dubbed(plan):
        raise RequestError("a maximum speed is only for a subtitle file, whose cues have times")
    if not (isinstance(max_speed, Real) and speed <= max_speed <= MAX_SPEED):
        raise RequestError(
            f"the maximum speed must be from the speed, {speed:g}, to {MAX_SPEED}, "
            f"not {max_speed!r:.40}"
        )


def record_book(
    selection: Selection,
    options: RecordOptions,
    source: Synthesizer | RemoteSource,
    aligner: Aligner,
    progress: Progress,
) -> Recording:
    """Speaks what the parts folder lacks, writes the files, and deletes what they replace."""
    plan = selection.plan
    clip_files = source.voices.clip_files if isinstance(source, Synthesizer) else []
    _check_outputs(plan, options, clip_files)
    checker = None
    if options.whisper:
        checker = Checker(options.whisper, options.device, plan.request, source.sample_rate)
    chapter_files = selection.files_among(options.chapter_files(plan.chapters))
    folder = PartsFolder(options.folder, source.sample_rate)
    with folder.opened():
        manifest = Manifest(folder, BookText.of(plan.request.text, options.source))
        add_legacy_entry(manifest, folder)
        if not selection.is_whole:
            manifest.check_is_an_excerpt(options.output)
        ending = options.chapter_ending if chapter_files else None
        entry = manifest.begin(options.output, ending, plan.request.seed)
        run = _Run(selection, source, entry.seed, progress)
        # A seed that was given for a plain text keeps its audio, as in `Engine.speak`.
        is_fixed = plan.request.seed is not None and not plan.has_pauses and not checker
        cache = BookCache(folder, run.speakers, options.redo, checker, accepts_cut_short=is_fixed)
        with manifest.running(entry):
            run.prepare(cache, Migration.if_needed(manifest, folder, plan, entry.seed, checker))
            manifest.claim_chapters(entry, options.output, chapter_files)
            seconds = run.write(cache, options, aligner if options.subtitle_words else None)
        replaced = []
        if selection.is_whole:
            replaced = manifest.finish(entry, options.output, chapter_files)
        else:
            manifest.finish_some_chapters(entry, options.output)
        unwanted = [*replaced, *folder.unfinished(), *_leftover_drafts(options, chapter_files)]
        _delete(unwanted, but=[*options.inputs, *clip_files])
    return Recording(
        seconds=seconds,
        seed=entry.seed,
        segments=len({index + 1 for index in selection.segments} | cache.made),
        made=tuple(sorted(cache.made)),
        cut_short=tuple(sorted(cache.cut_short)),
        misheard=dict(sorted(cache.misheard.items())),
        parts=folder.path,
        misfits=tuple(run.misfits),
    )


class _Run:
    """The passes of one run over a book. Each is a session, and all share the voices."""

    def __init__(
        self,
        selection: Selection,
        source: Synthesizer | RemoteSource,
        seed: int,
        progress: Progress,
    ) -> None:
        plan = selection.plan
        # Without the book's text, which every copy of the request would check again.
        request = replace(plan.request, text=TEXT_TO_COME, seed=seed)
        if is_dubbed(plan):
            request = replace(request, speed=1)  # the track stretches each cue, only once
        identify: Identify = (
            partial(local_speaker, source) if isinstance(source, Synthesizer) else source.identify
        )
        self._clip = None if request.ref_audio is None else SharedClip.of(source, request.ref_audio)
        self.speakers = Speakers(identify, request, self._clip)
        self.misfits: list[Misfit] = []
        self._selection = selection
        self._plan = plan
        self._source = source
        self._request = request
        self._anchor = VoiceAnchor(source.sample_rate)
        self._progress = progress
        self._done = 0

    def prepare(self, cache: BookCache, migration: Migration | None) -> None:
        """Finds every voice, the opening's included, and gives old parts their new names."""
        bridge.run(self.speakers.find(self._plan.voices), self._report)
        survey = Survey(cache, self.speakers, self._anchor, migration)
        main = self.speakers.requests[None]
        if None in self._plan.voices and main.ref_audio is None and main.voice is None:
            with closing(self._speak(survey)) as chunks:
                next((chunk for chunk in chunks if self._anchor.is_settled), None)
        self._anchor.is_settled = True  # a short book may not fill it
        if migration:
            for _ in self._speak(survey):
                pass
            migration.finish()

    def write(self, cache: BookCache, options: RecordOptions, aligner: Aligner | None) -> float:
        """Writes the output, and returns its seconds. Levelling first makes every segment."""
        rate = int(self._request.sample_rate or self._source.sample_rate)
        marker = BookMarker(self._source, options, rate)
        gains: Gains = {}
        if options.lufs is not None:
            speak = partial(self._speak_with_progress, cache, None)
            gains = find_gains(speak, self._selection.voices, options.lufs, rate)
        writer = BookWriter(self._selection, options, rate)
        with closing(self._speak_with_progress(cache, aligner, gains)) as chunks:
            if not is_dubbed(self._plan):
                return writer.write(map(marker, chunks))
            track = Track(self._plan, rate, options.max_speed)
            self.misfits = track.misfits
            return writer.write(map(marker, track.place(chunks)))

    def _speak_with_progress(
        self, cache: BookCache, aligner: Aligner | None, gains: Gains
    ) -> Generator[Audio, None, None]:
        """Yields the audio of the selected segments."""
        selected = SelectedCache(cache, self._selection)
        aligner = aligner and partial(_words_of_any_audio, aligner)
        done = 0
        with closing(self._speak(selected, Levels(gains=gains), aligner)) as chunks:
            for chunk in chunks:
                if chunk.segment and chunk.segment.index not in self._selection.segments:
                    continue
                if chunk.ends_segment:
                    done += 1
                    self._done = max(self._done, done)
                    self._report()
                yield chunk

    def _speak(
        self, cache: SegmentCache, levels: Levels | None = None, aligner: Aligner | None = None
    ) -> Generator[Audio, None, None]:
        session = SynthesisSession(
            self._source,
            self._request,
            "segments",
            plan=SegmentPlan(self._selection.parts(), self.speakers.requests, cache),
            clip=self._clip,
            anchor=self._anchor,
            levels=levels,
            aligner=aligner,
        )
        return bridge.audio_of(session.close(), self._report)

    def _report(self) -> None:
        self._progress(self._done, len(self._selection.segments))


def _words_of_any_audio(aligner: Aligner, text: str, samples: Samples, rate: int) -> list[Word]:
    """Times a segment's words, unless it has no audio because it is not selected."""
    return aligner(text, samples, rate) if len(samples) else []


def _check_outputs(plan: Plan, options: RecordOptions, inputs: Sequence[Path]) -> None:
    options.check_outputs(inputs)
    for name in options.chapter_files(plan.chapters):
        check_not_an_input(options.output / name, inputs)


def _leftover_drafts(options: RecordOptions, chapter_files: list[str]) -> list[Path]:
    """Lists killed runs' drafts of chapters or of an m4b. Any other draft can be played."""
    path = options.output
    if path.suffix.lower() == outputs.M4B:
        return leftover_drafts(path.parent, [path.name])
    return leftover_drafts(path, chapter_files)


def _delete(paths: Iterable[Path], but: Sequence[Path]) -> None:
    for path in paths:
        if not any(is_same_file(path, kept) for kept in but):
            path.unlink(missing_ok=True)
