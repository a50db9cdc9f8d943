"""Finds the voice behind a name: a private one, a saved one, the operator's, or a built-in one."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from voxcpm2_talker.errors import RequestError, TooLongError, first_names
from voxcpm2_talker.voices.built_in import BUILT_IN_VOICES, demo_voice
from voxcpm2_talker.voices.mapped import clips_from_environment, read_mapped
from voxcpm2_talker.voices.saved import SavedVoice, store_folder
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, Voice, key_of

if TYPE_CHECKING:
    from voxcpm2_talker.audio.clips import Clip, Samples
    from voxcpm2_talker.inputs.request import Request

    Speak = Callable[[Request], Awaitable[tuple[Samples, int]]]


class Voices:
    """All the voices that one model can be asked for by name.

    Only a view from `for_caller` has private voices, so code that lacks one cannot reveal any.
    """

    def __init__(
        self,
        model_folder: Path,
        mapped: Mapping[str, Path] | None = None,
        precomputed: Mapping[str, Voice] | None = None,
    ) -> None:
        """Opens the voice store. Without `mapped`, the mapped voices come from the environment."""
        from voxcpm2_talker.voices.designed import DesignedVoices
        from voxcpm2_talker.voices.store import StoreReader

        self.folder = store_folder()
        self._store = StoreReader(self.folder)
        self._private: StoreReader | None = None
        self._shared_clips: list[Clip] = []  # that this view has given out
        self._model_folder = model_folder
        clips = clips_from_environment() if mapped is None else mapped
        self.clip_files = [Path(clip).expanduser().absolute() for clip in clips.values()]
        self.configured = dict(precomputed or {}) | read_mapped(clips)
        self._designed = DesignedVoices(model_folder, self.folder)
        self._designs: dict[str, asyncio.Task[Voice]] = {}

    def for_caller(self, name: str) -> Self:
        """Returns a view for one request, in which the caller's own voices hide all others."""
        view = copy.copy(self)
        view._private = self._store.of_caller(name)
        view._shared_clips = []
        return view

    def saved(self) -> dict[str, SavedVoice]:
        return self._store.voices() | (self._private.voices() if self._private else {})

    def is_shared(self, clip: Clip) -> bool:
        """Returns whether this view gave out this very clip, for a voice that all callers have.

        An equal clip that a caller sends does not count, so it cannot probe the caches for one.
        """
        return any(clip is shared for shared in self._shared_clips)

    def names(self) -> list[str]:
        return sorted({DEFAULT_VOICE, *self.saved(), *self.configured, *BUILT_IN_VOICES})

    def is_reserved(self, name: str) -> bool:
        """Returns whether a shared upload must not use this name.

        A built-in name is free. A configured one is reserved, unless a saved voice already has it.
        """
        return name == DEFAULT_VOICE or (name in self.configured and name not in self.saved())

    async def apply(self, request: Request, speak: Speak) -> Request:
        """Returns the request with a clip instead of its voice's name. `speak` designs a voice."""
        if request.voice is None:
            return request
        voice = await self.find(request, speak)
        return await asyncio.to_thread(voice.apply_to, request)

    async def find(self, request: Request, speak: Speak) -> Voice:
        """Returns the voice that the request names, which may first have to be designed."""
        voice = await asyncio.to_thread(self._find, request)
        voice = voice or await asyncio.shield(self._design_once(key_of(request.voice), speak))
        if self._private and voice.clip is not None and not voice.is_private:
            self._shared_clips.append(voice.clip)
        return voice

    def _find(self, request: Request) -> Voice | None:
        """Returns the request's voice, or None if it is yet to be designed. Blocks on the disk."""
        if (name := key_of(request.voice)) == DEFAULT_VOICE:
            return Voice()
        saved = self.saved()
        if name not in {*saved, *self.configured, *BUILT_IN_VOICES}:
            raise RequestError(unknown_voice(request.voice, self.names()))
        if request.ref_audio is not None:
            return Voice(lora=saved[name].header.get("lora") if name in saved else None)
        if name in saved:
            return saved[name].read()
        known = self.configured.get(name) or demo_voice(self._model_folder, name)
        return known or self._designed.find(name)

    def _design_once(self, name: str, speak: Speak) -> asyncio.Task[Voice]:
        """Returns the task that designs a voice. All callers share it, and it outlives them."""
        task = self._designs.get(name)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._designs[name] = asyncio.create_task(self._design(name, speak))
        return task

    async def _design(self, name: str, speak: Speak) -> Voice:
        from voxcpm2_talker.model.config import read_config
        from voxcpm2_talker.voices.design import MAX_PATCHES, Design

        config = read_config(self._model_folder)
        patch_seconds = config.samples_in / config.vae.sample_rate
        design = Design(name)
        try:
            for request in design.requests():
                samples, rate = await speak(request)
                is_capped = round(len(samples) / rate / patch_seconds) >= MAX_PATCHES
                design.add(samples, rate, is_capped)
        except TooLongError as error:  # the caller's own text is not the one at fault
            raise RequestError(f"voice {name!r} cannot be designed: {error}") from error
        return await asyncio.to_thread(self._designed.save, design)


def unknown_voice(name: str | None, known: Iterable[str]) -> str:
    """Returns the error message for a name that is not among the `known` ones."""
    return f"unknown voice {name!r:.60}; known: {first_names(known)}"
