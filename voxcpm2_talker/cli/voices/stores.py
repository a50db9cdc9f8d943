"""A folder and a server behind one interface. Both check an upload by the server's rules."""

import mimetypes
from pathlib import Path
from typing import Protocol

from starlette.datastructures import FormData, Headers, UploadFile

from voxcpm2_talker.client import Client
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.server.protocols.openai.uploads import read_upload
from voxcpm2_talker.voices.store import VoiceStore
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of


class Store(Protocol):
    def transcripts(self) -> dict[str, str]:
        """Returns each voice's transcript, by its name as it was typed."""

    def add(self, fields: dict[str, str], clip: Path) -> None: ...
    def remove(self, name: str) -> None: ...
    def wav(self, name: str) -> bytes: ...


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self._store = VoiceStore(folder)

    def transcripts(self) -> dict[str, str]:
        saved = self._store.voices().items()
        return {v.header.get("name", key): v.header.get("ref_text", "") for key, v in saved}

    def add(self, fields: dict[str, str], clip: Path) -> None:
        with clip.open("rb") as file:
            kind = Headers({"content-type": _type_of(clip)})
            upload = UploadFile(file, filename=_name_of(clip), headers=kind)
            samples, header = read_upload(FormData([*fields.items(), ("audio_sample", upload)]))
        if key_of(header["name"]) == DEFAULT_VOICE:
            raise TalkerError(f"the name {header['name']!r} is reserved; choose another")
        self._store.save(samples, header)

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

    def transcripts(self) -> dict[str, str]:
        saved = self._client.voices().uploaded
        return {voice["name"]: voice.get("ref_text", "") for voice in saved}

    def add(self, fields: dict[str, str], clip: Path) -> None:
        self._client.add_voice(fields, clip.read_bytes(), _name_of(clip), _type_of(clip))

    def remove(self, name: str) -> None:
        self._client.remove_voice(name)

    def wav(self, name: str) -> bytes:
        return self._client.voice_audio(name)


def _name_of(clip: Path) -> str:
    """Returns the file's name, with any bytes that are not UTF-8 replaced."""
    return clip.name.encode(errors="replace").decode()


def _type_of(clip: Path) -> str:
    return mimetypes.guess_type(clip)[0] or "application/octet-stream"
