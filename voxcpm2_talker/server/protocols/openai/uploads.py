"""Checks the form of a voice's upload, and decodes its clip."""

import io
import time
import unicodedata

from starlette.datastructures import FormData, UploadFile

from voxcpm2_talker.audio.clips import Samples, check_audible
from voxcpm2_talker.audio.decoder import decode
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.voices.saved import ADAPTER_ONLY

MIN_SECONDS, MAX_SECONDS = 1, 30  # vllm-omni's own talker reads the store too, and takes no others
MAX_LABEL_CHARACTERS = 231
OPTIONAL = ("ref_text", "speaker_description", "lora")


def read_upload(form: FormData) -> tuple[Samples | None, dict[str, str]]:
    """Returns the samples, which a voice with an adapter may lack, and its header."""
    if form.get("speaker_embedding"):
        raise RequestError("speaker_embedding is not supported by VoxCPM2; upload audio_sample")
    header = _labels(form) | {"created_at": str(int(time.time()))}
    clip = form.get("audio_sample")
    if clip is None and "lora" in header:
        if "ref_text" in header:
            raise RequestError("ref_text is a clip's transcript, and needs audio_sample")
        return None, header | {"embedding_source": ADAPTER_ONLY, "file_size": "0"}
    if not isinstance(clip, UploadFile):
        raise RequestError("audio_sample must be given, as a file")
    data = clip.file.read()
    samples, rate = _read_clip(data)
    return samples, header | {
        "mime_type": (clip.content_type or "application/octet-stream")[:255],
        "original_filename": (clip.filename or "clip")[:255],
        "file_size": str(len(data)),
        "sample_rate": str(rate),
        "embedding_source": "audio",
    }


def _labels(form: FormData) -> dict[str, str]:
    name = _text(form, "name").strip()
    consent = _text(form, "consent")
    if not consent:
        raise RequestError("consent must be given")
    if name in ("", ".", "..") or "/" in name or "\\" in name:
        raise RequestError(f"Invalid voice name {name!r:.60}: it must be given, and have no slash")
    if len(name + consent) > MAX_LABEL_CHARACTERS:
        raise RequestError(f"name and consent may have {MAX_LABEL_CHARACTERS} characters together")
    if any(unicodedata.category(character) == "Cc" for character in name + consent):
        raise RequestError("name and consent must not hold control characters")
    optional = {key: _text(form, key).strip() for key in OPTIONAL}
    return {"name": name, "consent": consent} | {
        key: text for key, text in optional.items() if text
    }


def _text(form: FormData, key: str) -> str:
    value = form.get(key, "")
    if not isinstance(value, str):
        raise RequestError(f"{key} must be text, not a file")
    return value


def _read_clip(data: bytes) -> tuple[Samples, int]:
    try:
        samples, rate = decode(io.BytesIO(data))
        seconds = len(samples) / rate
        if not MIN_SECONDS <= seconds <= MAX_SECONDS:
            raise RequestError(
                f"a saved voice takes {MIN_SECONDS} to {MAX_SECONDS} seconds, not {seconds:.1f}"
            )
        check_audible(samples)
    except RequestError as error:
        raise RequestError(str(error).replace("ref_audio", "audio_sample", 1)) from error
    return samples, rate
