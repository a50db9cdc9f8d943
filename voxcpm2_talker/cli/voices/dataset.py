"""Cuts and transcribes recordings into a training set for VoxCPM's own trainer."""

import json
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import soundfile
import soxr
from tqdm import tqdm

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.opening import errors_about, open_audio
from voxcpm2_talker.cli.voices.times import clock
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.machine.device import pick_device
from voxcpm2_talker.synthesis.recognition.transcriber import (
    Transcriber,
    quiet_transcriber,
    whisper_model,
)
from voxcpm2_talker.voices.files import write_whole
from voxcpm2_talker.voices.recordings.choice import all_stretches
from voxcpm2_talker.voices.recordings.cleaning import denoised, levelled
from voxcpm2_talker.voices.recordings.clip import faults_of
from voxcpm2_talker.voices.recordings.phrases import Phrase, find_phrases, span_of
from voxcpm2_talker.voices.recordings.recording import MeasuredRecording, Span

MANIFEST = "train.jsonl"
CLIPS = "clips"
RATE = 16_000  # of the model's encoder. The authors' `voxcpm validate` accepts no other
MIN_SECONDS = 1
MAX_SECONDS = 15
MIN_TOTAL_SECONDS = 300  # the least that the authors advise


class Source:
    """A recording, and the stretches of it that become clips."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        self.path = path
        file = files.enter_context(open_audio(path))
        with errors_about(path):
            self._recording = MeasuredRecording(file)
            self.phrases: Sequence[Phrase] = find_phrases(self._recording, MAX_SECONDS)
        self.spans = [span_of(stretch) for stretch in all_stretches(self.phrases, MAX_SECONDS)]

    def clips(self, denoise: bool) -> Iterator[tuple[Span, Samples]]:
        for span, samples in zip(self.spans, self._recording.read(self.spans), strict=True):
            if span.seconds < MIN_SECONDS:
                self.note_left_out(span, f"it is under {MIN_SECONDS} s")
                continue
            samples = levelled(soxr.resample(samples, self._recording.rate, RATE), RATE)
            yield span, levelled(denoised(samples, RATE), RATE) if denoise else samples

    def note_left_out(self, span: Span, why: str) -> None:
        self.note(f"left out {clock(span.start)} to {clock(span.end)}, since {why}")

    def note(self, remark: str) -> None:
        tqdm.write(f"{self.path}: {remark}", sys.stderr)


def dataset(args: Namespace) -> None:
    """Writes the whole set or nothing. Every recording is checked before the first clip."""
    folder: Path = args.output.absolute()
    _check_folder(folder)
    recordings = {os.path.realpath(path): path for path in args.recordings}  # each file once
    with ExitStack() as files:
        sources = [Source(path, files) for path in recordings.values()]
        transcriber = _load_transcriber(args)
        (folder / CLIPS).mkdir(parents=True)
        try:
            rows = list(_write_clips(sources, transcriber, folder / CLIPS, args))
            _write_manifest(folder / MANIFEST, rows)
        except BaseException:
            shutil.rmtree(folder / CLIPS)
            raise
    seconds = sum(row["duration"] for row in rows)
    print(f"wrote {args.output / MANIFEST}: {len(rows)} clips, {clock(seconds)} in all")
    if seconds < MIN_TOTAL_SECONDS:
        print("That is little speech: the model's authors advise at least 5 to 10 minutes.")


def _check_folder(folder: Path) -> None:
    try:
        str(folder).encode()
    except UnicodeEncodeError:
        raise TalkerError(
            f"{MANIFEST} cannot name {str(folder)!r}: its path is not UTF-8"
        ) from None
    for name in (MANIFEST, CLIPS):
        if (folder / name).exists():
            raise TalkerError(f"{folder / name} exists; remove it, or choose another folder")


def _load_transcriber(args: Namespace) -> Transcriber:
    transcriber = quiet_transcriber(args.whisper or whisper_model(), str(pick_device(args.device)))
    if args.language and not transcriber.knows(args.language):
        raise TalkerError(f"this Whisper knows no language {args.language!r}; give a code, like en")
    return transcriber


def _write_clips(
    sources: list[Source], transcriber: Transcriber, folder: Path, args: Namespace
) -> Iterator[dict[str, Any]]:
    """Yields each clip's row. Its path is absolute, since the trainer may run in any folder."""
    for number, source in enumerate(sources, 1):
        for fault in faults_of(source.phrases, args.denoise):
            source.note(fault)
        clips = source.clips(args.denoise)
        for span, samples in tqdm(clips, source.path.name, len(source.spans), disable=None):
            text = transcriber.transcribe(samples, RATE, args.language)
            if not has_speech(text):
                source.note_left_out(span, "Whisper recognized no words")
                continue
            path = folder / f"{number:03}-{round(span.start * 1000):07}.wav"
            with path.open("xb") as file:
                soundfile.write(file, samples, RATE, "PCM_16", format="WAV")
            yield {"audio": str(path), "text": text, "duration": round(len(samples) / RATE, 3)}


def _write_manifest(path: Path, rows: list[dict[str, Any]]) -> None:
    if not rows:
        raise TalkerError("no stretch of speech was long and clear enough for a training set")
    lines = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)
    write_whole(path, lines.encode())
