"""Prepares one recording: cuts its clip, and gives it a transcript that matches, or none."""

from dataclasses import dataclass, replace
from typing import BinaryIO

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.voices.recordings.clip import Report, make_clip
from voxcpm2_talker.voices.recordings.recording import MAX_SECONDS, MeasuredRecording


@dataclass(frozen=True)
class Job:
    clip_seconds: int  # the most that the model can use
    transcript: str = ""  # of the whole recording
    denoise: bool = False
    whisper: str | None = None  # the model that transcribes the clip, if that is wanted


@dataclass(frozen=True)
class Prepared:
    samples: Samples
    rate: int
    transcript: str
    report: Report


def prepare(file: BinaryIO, job: Job, max_seconds: int = MAX_SECONDS) -> Prepared:
    """Does the job on this thread. Raises `RequestError` for a recording that cannot be used."""
    recording = MeasuredRecording(file, max_seconds)
    samples, report = make_clip(recording, job.clip_seconds, job.denoise, bool(job.transcript))
    transcript = "" if report.is_cut else job.transcript
    remarks = list(report.remarks)
    if job.whisper and not transcript:
        from voxcpm2_talker.synthesis.recognition.transcriber import quiet_transcriber

        transcript = quiet_transcriber(job.whisper, "cpu").transcribe(samples, recording.rate, None)
        if not transcript:
            remarks.append("Whisper recognized no words, so the clip has no transcript.")
    if job.transcript and report.is_cut:
        outcome = "Whisper's replaces it" if transcript else "it is left out"
        remarks.append(
            f"The transcript is of the whole recording and would not match the clip, so {outcome}."
        )
    return Prepared(samples, recording.rate, transcript, replace(report, remarks=remarks))
