"""Lists, saves, exports and deletes voices. Answers have vllm-omni's fields, and OpenAI's."""

import asyncio
import base64
import json
import logging
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.server.calls import Call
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
from voxcpm2_talker.voices.saved import SavedVoice, wav_of
from voxcpm2_talker.voices.store import VoiceStore
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

logger = logging.getLogger(__name__)

# Of a form. Each field, and the start of each file, may take a mebibyte of memory.
MAX_FILES = 4
MAX_FIELDS = 40
TEXTS = ("consent", "mime_type")
NUMBERS = ("created_at", "file_size")


async def listing(service: Service, call: Call, request: Request) -> dict[str, Any]:
    return await asyncio.to_thread(_listing, service, call, request.state.is_open_webui)


def _listing(service: Service, call: Call, as_objects: bool) -> dict[str, Any]:
    voices = service.synthesizer_for(call).voices
    saved = {key: _listed(voice, service, call) for key, voice in voices.saved().items()}
    names: list[Any] = voices.names()
    if as_objects:
        names = [{"id": key, "name": saved[key]["name"] if key in saved else key} for key in names]
    return {"voices": names, "uploaded_voices": list(saved.values())}


def _listed(voice: SavedVoice, service: Service, call: Call) -> dict[str, Any]:
    """Describes a voice. Its record of consent is only for those who manage it."""
    is_owner = voice.is_managed_by(call.caller)
    header = {"name": voice.key} | voice.header | ({} if is_owner else {"consent": ""})
    ownership = {"is_owner": is_owner, "is_shared": not voice.is_private}
    return (
        _described(header) | _embedding(header) | (ownership if service.settings.key_file else {})
    )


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


async def upload(service: Service, call: Call, request: Request) -> Response:
    with upload_slot():
        async with request.form(max_files=MAX_FILES, max_fields=MAX_FIELDS) as form:
            upload = read_upload(form)
            await service.synthesizer.loras.find(upload.header.get("lora"))
            store = await asyncio.to_thread(
                _store_for, service, call, upload.header.get("name", "")
            )
            clip = await prepare_upload(service.synthesizer, upload, request.receive)
            unknown = ignored.among(dict(form), FIELDS)
        if clip and upload.is_preview:
            answer = await asyncio.to_thread(_preview, clip)
        else:
            answer = await _save(store, upload, clip)
    headers = ignored.headers(unknown)
    return Response(json.dumps(answer | report_of(clip)), 200, headers, "application/json")


def _store_for(service: Service, call: Call, name: str) -> VoiceStore:
    """Returns an upload's store, or refuses its name. A preview has an empty one."""
    store = service.store_for(call, name)
    key = key_of(name)
    shared = service.synthesizer.voices
    if name and (key == DEFAULT_VOICE if store.is_private else shared.is_reserved(key)):
        raise RequestError(f"the name {name!r} is reserved; choose another")
    return store


def _preview(clip: Prepared) -> dict[str, Any]:
    """Returns the clip and its transcript as the fields of a speech request."""
    wav = base64.b64encode(wav_of(clip.samples, clip.rate)).decode()
    return {"ref_audio": f"data:audio/wav;base64,{wav}", "ref_text": clip.transcript or None}


async def _save(store: VoiceStore, upload: Upload, clip: Prepared | None) -> dict[str, Any]:
    header = upload.header_for(clip)
    try:
        await asyncio.to_thread(store.save, clip.samples if clip else None, header)
    except OSError as error:
        raise ApiError(500, f"Failed to save the voice: {error.strerror}") from error
    logger.info("saved voice %r in %s", header["name"], store.folder)
    voice = _described(header)
    for_openai = {"id": key_of(voice["name"]), "object": "audio.voice", "type": "audio_sample"}
    for_openai |= {name: voice[name] for name in ("name", "created_at")}
    return {"success": True, "voice": voice, **for_openai}


async def export(service: Service, call: Call, name: str, request: Request) -> Response:
    """Returns a saved voice's clip, but not to a page of another origin, even an allowed one."""
    if "origin" in request.headers:
        raise ApiError(403, "a page on another site cannot download a voice")
    voice = await _find_own(service, call, name, "download")
    if not voice:
        raise ApiError(404, f"Voice '{name}' not found")
    return Response(await service.synthesizer.decoding(voice.as_wav), media_type="audio/wav")


async def _find_own(service: Service, call: Call, name: str, verb: str) -> SavedVoice | None:
    """Returns the saved voice that the call has by this name. Raises a 403 if it is not its own."""
    saved = await asyncio.to_thread(service.synthesizer_for(call).voices.saved)
    voice = saved.get(key_of(name))
    if voice and not voice.is_managed_by(call.caller):
        raise ApiError(403, f"Voice '{name}' is shared, so only an administrator can {verb} it")
    return voice


async def delete(service: Service, call: Call, name: str) -> dict[str, Any]:
    await _find_own(service, call, name, "delete")
    try:
        was_there = await asyncio.to_thread(lambda: service.store_for(call, name).delete(name))
    except OSError as error:
        raise ApiError(500, f"Failed to delete the voice: {error.strerror}") from error
    if not was_there:
        raise ApiError(404, f"Voice '{name}' not found")
    for_openai = {"id": key_of(name), "object": "audio.voice.deleted", "deleted": True}
    return {"success": True, "message": f"Voice '{name}' deleted successfully", **for_openai}
