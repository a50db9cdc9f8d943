"""Tells a client what decides the server's audio, so that it never joins speech of two kinds."""

import asyncio
from dataclasses import asdict, replace

from voxcpm2_talker.inputs.request import TEXT_TO_COME, Request
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import ParsedSpeechRequest
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.session import ServedSession

HEADER = "X-Expected-Fingerprint"


async def describe(
    service: Service, call: Call, voice: str | None, lora: str | None
) -> dict[str, object]:
    request = Request(TEXT_TO_COME, voice=voice, lora=lora)
    synthesizer = service.synthesizer_for(call)
    found = await synthesizer.find_voice(request)
    return {
        "fingerprint": await synthesizer.fingerprint(found, lora),
        "solver_settings": asdict(synthesizer.solver_of(request)),
    }


async def open_if_unchanged(
    service: Service, parsed: ParsedSpeechRequest, call: Call, expected: str
) -> ServedSession:
    """Opens a session, or raises a 412 if the fingerprint is not the `expected` one.

    The session gets the very clip and adapter that were checked, so no replacement slips through.
    """
    request = await asyncio.to_thread(parsed.request)
    synthesizer = service.synthesizer_for(call)
    voice = await synthesizer.find_voice(request)
    lora = await synthesizer.loras.find(voice.lora_for(request.lora))
    if await synthesizer.fingerprint(voice, lora) != expected:
        raise ApiError(412, f"the voice or the model no longer matches {HEADER}")
    request = await asyncio.to_thread(lambda: voice.apply_to(replace(request, lora=lora)))
    return service.session(parsed, request, call, clip=service.clip_at(parsed.clip_url)).close()
