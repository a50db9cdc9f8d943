"""A folder and a server behind one interface. Both check an upload by the server's rules."""

import mimetypes
import os
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from starlette.datastructures import FormData, Headers, UploadFile

from voxcpm2_talker.audio.limits import MAX_UPLOAD_MEBIBYTES
from voxcpm2_talker.audio.opening import errors_about
from voxcpm2_talker.client.api import Client, FormFile
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.server.preparation.job import prepare
from voxcpm2_talker.server.protocols.openai.uploads import read_upload, report_of
from voxcpm2_talker.voices.store import VoiceStore
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of


class Store(Protocol):
    def voices(self) -> list[dict[str, Any]]:
        """Returns each voice's `name` as it was typed, and any `ref_text` and `lora`."""

    def add(self, fields: dict[str, str], recording: FormFile | None) -> dict[str, Any]:
        """Saves a voice, and returns an upload's reply: `voice`, `recording` and `remarks`."""

    def remove(self, name: str) -> None: ...
    def wav(self, name: str) -> bytes: ...


class FolderStore:
    def __init__(self, store: VoiceStore, clip_seconds: int, whisper: str) -> None:
        self._store = store
        self._clip_seconds = clip_seconds
        self._whisper = whisper

    def voices(self) -> list[dict[str, Any]]:
        return [{"name": key} | voice.header for key, voice in self._store.voices().items()]

    def add(self, fields: dict[str, str], recording: FormFile | None) -> dict[str, Any]:
        files = [("audio_sample", _as_upload(recording))] if recording else []
        upload = read_upload(FormData([*fields.items(), *files]))
        if key_of(upload.header["name"]) == DEFAULT_VOICE:
            raise TalkerError(f"the name {upload.header['name']!r} is reserved; choose another")
        clip = None
        if recording:
            with errors_about(recording.name):
                clip = prepare(recording.file, upload.job(self._clip_seconds, self._whisper))
        header = upload.header_for(clip)
        self._store.save(clip.samples if clip else None, header)
        return {"voice": header} | report_of(clip)

    def remove(self, name: str) -> None:
        if not self._store.delete(name):
            raise self._not_found(name)

    def wav(self, name: str) -> bytes:
        voice = self._store.voices().get(key_of(name))
        if voice is None:
            raise self._not_found(name)
        return voice.as_wav()

    def _not_found(self, name: str) -> TalkerError:
        return TalkerError(f"Voice {name!r} not found in {self._store.folder}")


class ServerStore:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._client = Client(url, api_key)

    def voices(self) -> list[dict[str, Any]]:
        return self._client.voices().uploaded

    def add(self, fields: dict[str, str], recording: FormFile | None) -> dict[str, Any]:
        if recording and recording.size > MAX_UPLOAD_MEBIBYTES << 20:
            raise TalkerError(
                f"{recording.name} is over an upload's limit of {MAX_UPLOAD_MEBIBYTES} MiB; "
                "convert it to flac or m4a"
            )
        return self._client.add_voice(fields, recording)

    def remove(self, name: str) -> None:
        self._client.remove_voice(name)

    def wav(self, name: str) -> bytes:
        return self._client.voice_audio(name)


def form_file(path: Path, file: BinaryIO) -> FormFile:
    """Describes an open recording. Any bytes of its name that are not UTF-8 are replaced."""
    name = path.name.encode(errors="replace").decode()
    media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
    return FormFile(file, name, media_type, os.fstat(file.fileno()).st_size)


def _as_upload(recording: FormFile) -> UploadFile:
    headers = Headers({"content-type": recording.media_type})
    return UploadFile(recording.file, size=recording.size, filename=recording.name, headers=headers)
