"""Lists, saves, exports and deletes voices. Answers have vllm-omni's fields, and OpenAI's."""

import asyncio
import base64
import json
import logging
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.preparation.job import Prepared
from voxcpm2_talker.server.preparation.pool import upload_slot
from voxcpm2_talker.server.protocols import ignored
from voxcpm2_talker.server.protocols.openai.recordings import prepare_upload
from voxcpm2_talker.server.protocols.openai.uploads import (
    FIELDS,
    OPTIONAL,
    Upload,
    read_upload,
    report_of,
)
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.saved import wav_of
from voxcpm2_talker.voices.voice import key_of

logger = logging.getLogger(__name__)

# Of a form. Each field, and the start of each file, may take a mebibyte of memory.
MAX_FILES = 4
MAX_FIELDS = 40
TEXTS = ("consent", "mime_type")
NUMBERS = ("created_at", "file_size")


async def listing(service: Service, request: Request) -> dict[str, Any]:
    return await asyncio.to_thread(
        _listing, service.synthesizer.voices, request.state.is_open_webui
    )


def _listing(voices: Voices, as_objects: bool) -> dict[str, Any]:
    saved = {key: {"name": key} | voice.header for key, voice in voices.saved().items()}
    names: list[Any] = voices.names()
    if as_objects:
        names = [{"id": key, "name": saved[key]["name"] if key in saved else key} for key in names]
    described = [_described(header) | _embedding(header) for header in saved.values()]
    return {"voices": names, "uploaded_voices": described}


def _described(header: dict[str, str]) -> dict[str, Any]:
    return {
        "name": header["name"],
        **{name: header.get(name, "") for name in TEXTS},
        **{name: _number(header, name) or 0 for name in NUMBERS},
        **{name: header[name] for name in OPTIONAL if header.get(name)},
    }


def _embedding(header: dict[str, str]) -> dict[str, Any]:
    source = header.get("embedding_source", "audio")
    return {"embedding_source": source, "embedding_dim": _number(header, "embedding_dim")}


def _number(header: dict[str, str], name: str) -> int | None:
    return int(header[name]) if header.get(name, "").isdecimal() else None


async def upload(service: Service, request: Request) -> Response:
    with upload_slot():
        async with request.form(max_files=MAX_FILES, max_fields=MAX_FIELDS) as form:
            upload = read_upload(form)
            await service.synthesizer.loras.find(upload.header.get("lora"))
            await asyncio.to_thread(_check_name, service, upload.header)
            clip = await prepare_upload(service.synthesizer, upload, request.receive)
            unknown = ignored.among(dict(form), FIELDS)
        if clip and upload.is_preview:
            answer = await asyncio.to_thread(_preview, clip)
        else:
            answer = await _save(service, upload, clip)
    headers = ignored.headers(unknown)
    return Response(json.dumps(answer | report_of(clip)), 200, headers, "application/json")


def _check_name(service: Service, header: dict[str, str]) -> None:
    if "name" in header and service.synthesizer.voices.is_reserved(key_of(header["name"])):
        raise RequestError(f"the name {header['name']!r} is reserved; choose another")


def _preview(clip: Prepared) -> dict[str, Any]:
    """Returns the clip and its transcript as the fields of a speech request."""
    wav = base64.b64encode(wav_of(clip.samples, clip.rate)).decode()
    return {"ref_audio": f"data:audio/wav;base64,{wav}", "ref_text": clip.transcript or None}


async def _save(service: Service, upload: Upload, clip: Prepared | None) -> dict[str, Any]:
    header = upload.header_for(clip)
    try:
        await asyncio.to_thread(service.store.save, clip.samples if clip else None, header)
    except OSError as error:
        raise ApiError(500, f"Failed to save the voice: {error.strerror}") from error
    logger.info("saved voice %r", header["name"])
    voice = _described(header)
    for_openai = {"id": key_of(voice["name"]), "object": "audio.voice", "type": "audio_sample"}
    for_openai |= {name: voice[name] for name in ("name", "created_at")}
    return {"success": True, "voice": voice, **for_openai}


async def export(service: Service, name: str, request: Request) -> Response:
    """Returns a saved voice's clip, but not to a page of another origin, even an allowed one."""
    if "origin" in request.headers:
        raise ApiError(403, "a page on another site cannot download a voice")
    saved = await asyncio.to_thread(service.synthesizer.voices.saved)
    voice = saved.get(key_of(name))
    if not voice:
        raise ApiError(404, f"Voice '{name}' not found")
    return Response(await service.synthesizer.decoding(voice.as_wav), media_type="audio/wav")


async def delete(service: Service, name: str) -> dict[str, Any]:
    try:
        was_there = await asyncio.to_thread(service.store.delete, name)
    except OSError as error:
        raise ApiError(500, f"Failed to delete the voice: {error.strerror}") from error
    if not was_there:
        raise ApiError(404, f"Voice '{name}' not found")
    for_openai = {"id": key_of(name), "object": "audio.voice.deleted", "deleted": True}
    return {"success": True, "message": f"Voice '{name}' deleted successfully", **for_openai}
