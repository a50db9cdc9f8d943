"""Reads and checks the form of a voice's upload."""

import time
import unicodedata
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO

from starlette.datastructures import FormData, UploadFile

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import is_blank
from voxcpm2_talker.server.preparation.job import Job, Prepared
from voxcpm2_talker.voices.saved import ADAPTER_ONLY

MAX_LABEL_CHARACTERS = 231
OPTIONAL = ("ref_text", "speaker_description", "lora")
SWITCHES = ("denoise", "transcribe", "preview")
FIELDS = {"name", "consent", "audio_sample", "speaker_embedding", *OPTIONAL, *SWITCHES}
TRUTHS = dict.fromkeys(("true", "1", "yes", "on"), True)
TRUTHS |= dict.fromkeys(("false", "0", "no", "off", ""), False)


@dataclass(frozen=True)
class Upload:
    header: dict[str, str]
    file: BinaryIO | None  # a voice with an adapter needs none
    denoise: bool
    transcribe: bool
    is_preview: bool  # the clip is returned, and nothing is saved

    def job(self, clip_seconds: int, whisper: str) -> Job:
        transcript = self.header.get("ref_text", "")
        return Job(clip_seconds, transcript, self.denoise, whisper if self.transcribe else None)

    def header_for(self, clip: Prepared | None) -> dict[str, str]:
        """Returns the header to store, whose transcript is the clip's and not the recording's."""
        if clip is None:
            return self.header
        header = self.header | {"ref_text": clip.transcript, "sample_rate": str(clip.rate)}
        return {name: text for name, text in header.items() if text}


def read_upload(form: FormData) -> Upload:
    if form.get("speaker_embedding"):
        raise RequestError("speaker_embedding is not supported by VoxCPM2; upload audio_sample")
    denoise, transcribe, is_preview = (_switch(form, name) for name in SWITCHES)
    header = {} if is_preview else _labels(form)
    header |= {name: text for name in OPTIONAL if (text := _text(form, name).strip())}
    header["created_at"] = str(int(time.time()))
    sample = form.get("audio_sample")
    if sample is None and "lora" in header:
        if "ref_text" in header or denoise or transcribe or is_preview:
            raise RequestError(f"each of ref_text, {', '.join(SWITCHES)} needs audio_sample")
        header |= {"embedding_source": ADAPTER_ONLY, "file_size": "0"}
        return Upload(header, None, denoise, transcribe, is_preview)
    if not isinstance(sample, UploadFile):
        raise RequestError("audio_sample must be given, as a file")
    header |= {
        "mime_type": (sample.content_type or "application/octet-stream")[:255],
        "original_filename": (sample.filename or "clip")[:255],
        "file_size": str(sample.size),
        "embedding_source": "audio",
    }
    return Upload(header, sample.file, denoise, transcribe, is_preview)


def report_of(clip: Prepared | None) -> dict[str, Any]:
    """Returns the reply's `recording`, which says how the clip was made, and its `remarks`."""
    if clip is None:
        return {"recording": None, "remarks": []}
    recording = asdict(clip.report)
    remarks = recording.pop("remarks")
    return {"recording": recording, "remarks": remarks}


def _labels(form: FormData) -> dict[str, str]:
    name = _text(form, "name").strip()
    consent = _text(form, "consent")
    if not consent:
        raise RequestError("consent must be given")
    if len(name + consent) > MAX_LABEL_CHARACTERS:
        raise RequestError(f"name and consent may have {MAX_LABEL_CHARACTERS} characters together")
    if is_blank(name) or name in (".", "..") or "/" in name or "\\" in name:
        raise RequestError(
            f"Invalid voice name {name!r:.60}: it must have a visible character, and no slash"
        )
    if any(unicodedata.category(character) == "Cc" for character in name + consent):
        raise RequestError("name and consent must not hold control characters")
    return {"name": name, "consent": consent}


def _switch(form: FormData, name: str) -> bool:
    value = _text(form, name).strip().lower()
    if value not in TRUTHS:
        raise RequestError(f"{name} must be true or false, not {value!r:.40}")
    return TRUTHS[value]


def _text(form: FormData, key: str) -> str:
    value = form.get(key, "")
    if not isinstance(value, str):
        raise RequestError(f"{key} must be text, not a file")
    return value
