"""Answers `/voices` and `/access-token`, which Cartesia's clients call before they speak."""

import asyncio
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import validated
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.voices.saved import SavedVoice
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of


class VoiceQuery(BaseModel):
    limit: int = Field(100, ge=1)
    starting_after: str | None = None
    ending_before: str | None = None
    q: str = ""
    is_owner: bool | None = None
    gender: str | None = None

    def matches(self, voice: dict[str, Any]) -> bool:
        return (
            (self.starting_after is None or voice["id"] > self.starting_after)
            and (self.ending_before is None or voice["id"] < self.ending_before)
            and self.q.lower() in f"{voice['name']} {voice['description']}".lower()
            and self.is_owner in (None, voice["is_owner"])
        )


async def list_voices(
    service: Service, call: Call, parameters: Mapping[str, str]
) -> dict[str, Any]:
    """Returns one page of the voices. Cartesia's SDK asks for more until a page is empty."""
    query = validated(VoiceQuery, dict(parameters))
    if query.gender:
        raise ApiError(400, "this server does not know its voices' genders", "gender")
    voices = await asyncio.to_thread(_voices, service, call)
    found = list(filter(query.matches, voices))
    page = found[-query.limit :] if query.ending_before else found[: query.limit]
    has_more = len(found) > len(page)
    return {"data": page, "has_more": has_more, "next_page": page[-1]["id"] if has_more else None}


async def get_voice(service: Service, call: Call, name: str) -> dict[str, Any]:
    for voice in await asyncio.to_thread(_voices, service, call):
        if voice["id"] == key_of(name):
            return voice
    raise ApiError(404, f"Voice {name!r:.200} not found")


async def access_token(service: Service) -> dict[str, str]:
    """Returns a token where any would do. A server with keys accepts nothing but those."""
    if service.keys.are_required:
        raise ApiError(
            403,
            "this server issues no access tokens; "
            "give the client an API key of its own, which it may send as access_token",
        )
    return {"token": secrets.token_urlsafe()}


def _voices(service: Service, call: Call) -> list[dict[str, Any]]:
    """Describes each voice, in the order of their ids. Blocks on the voice store."""
    voices = service.synthesizer_for(call).voices
    saved = voices.saved()
    return [_described(key, saved.get(key), call) for key in voices.names() if key != DEFAULT_VOICE]


def _described(key: str, saved: SavedVoice | None, call: Call) -> dict[str, Any]:
    header = saved.header if saved else {}
    is_owner = saved is not None and saved.is_managed_by(call.caller)
    seconds = header.get("created_at", "")
    created = int(seconds) if seconds.isdecimal() and len(seconds) <= 10 else 0
    return {
        "id": key,
        "name": header.get("name", key),
        "description": header.get("speaker_description", ""),
        "tagline": "",
        "created_at": datetime.fromtimestamp(created, UTC).isoformat(),
        "is_owner": is_owner,
        "is_public": not is_owner,
        "access": "private" if is_owner else "public",
        "visibility": "all",
        "language": "en",  # the field is required, but a voice speaks any of the model's
        "locales": [],
    }
