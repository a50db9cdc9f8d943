"""Identifies each voice of a book by all that decides its sound, for the names of its parts."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import astuple, dataclass, replace

import torch

from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.solver import SolverSettings
from voxcpm2_talker.synthesis.fingerprint import digest
from voxcpm2_talker.synthesis.segment import Generation
from voxcpm2_talker.synthesis.source import SharedClip
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.voices.designed import model_id


@dataclass(frozen=True, eq=False)
class Speaker:
    """A voice that has been looked up, and that serves any number of segments."""

    request: Request  # its text and seed do not count
    solver: SolverSettings  # the request's, completed by the preset
    fingerprint: str | None  # from `Synthesizer.fingerprint`, unless a server gives none
    clip_hash: str | None  # of the clip in `request`
    legacy_fingerprint: str  # what stood for both in the names that `migration.py` renames

    def part_name(self, generation: Generation) -> str:
        """Hashes all that decides a generation's audio. Call it off the event loop.

        Each field of a request that changes the model's audio belongs here. What the engine or
        the server adds to a request is in the fingerprint.
        """
        request = generation.request
        source = self.fingerprint or self.legacy_fingerprint, self.clip_hash
        manner = request.ref_text, request.mode, request.instructions
        return digest(source, request.text, request.seed, manner, astuple(self.solver))


# Looks up a request's voice, or raises `RequestError`. The clip is that of its `ref_audio`.
Identify = Callable[[Request, SharedClip | None], Awaitable[Speaker]]


class Speakers:
    """The speakers of one run. Each is looked up once, so the run keeps it even if it changes."""

    def __init__(self, identify: Identify, request: Request, clip: SharedClip | None) -> None:
        self.requests: dict[str | None, Request] = {}  # for each `Segment.voice`
        self._identify = identify
        self._request = request
        self._clip = clip
        self._known: dict[tuple[str | None, int], Speaker] = {}
        self._lock = asyncio.Lock()

    async def find(self, names: list[str | None]) -> None:
        """Looks up these voices, so that a wrong name shows before hours of work."""
        self.requests[None] = self._request
        for name in names:
            if name is None:
                speaker = await self._identify(self._request, self._clip)
            else:
                other = replace(self._request, voice=name, ref_audio=None, ref_text=None, mode=None)
                speaker = await self._identify(other, None)
            self.requests[name] = speaker.request
            self._known[name, id(speaker.request.ref_audio)] = speaker

    async def of(self, generation: Generation) -> Speaker:
        """Returns a generation's speaker. It is a new one each time that the voice anchor grows."""
        key = generation.segment.voice, id(generation.written.ref_audio)
        async with self._lock:
            if key not in self._known:
                self._known[key] = await self._identify(generation.written, None)
        return self._known[key]


async def local_speaker(
    synthesizer: Synthesizer, request: Request, clip: SharedClip | None
) -> Speaker:
    """Looks up a request's voice on an engine in this process."""
    synthesizer.prompts.check_lora(request.lora)
    voice = await synthesizer.find_voice(request)
    fingerprint = await synthesizer.fingerprint(voice, request.lora)
    legacy = await asyncio.to_thread(_legacy_fingerprint, synthesizer, request.lora)
    request = voice.apply_to(request)
    solver = synthesizer.solver_of(request)
    if request.ref_audio is None:
        return Speaker(request, solver, fingerprint, None, legacy)
    clip = clip or SharedClip.of(synthesizer, request.ref_audio)
    clip_hash = (await clip.read()).reference_hash
    return Speaker(request, solver, fingerprint, clip_hash, f"{legacy} {clip_hash}")


def _legacy_fingerprint(synthesizer: Synthesizer, lora: str | None) -> str:
    """Returns what stood for the model in old part names. The formula must not change."""
    model = synthesizer.model
    files = [model.loras[lora].expanduser()] if lora else []
    files = sorted(files[0].glob("*")) if files and files[0].is_dir() else files
    versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    precision = getattr(torch, model.dtype), model.quantization
    return repr((model_id(synthesizer.prompts.folder), precision, versions))
