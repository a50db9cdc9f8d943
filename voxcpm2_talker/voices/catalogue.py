"""Finds the voice behind a name: a saved one, then the operator's, then a built-in one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.voices.built_in import SKETCHES, stand_in
from voxcpm2_talker.voices.mapped import announced_voices, read_mapped
from voxcpm2_talker.voices.saved import read_saved, saved_files, store_folder
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, Voice, key_of

if TYPE_CHECKING:
    from voxcpm2_talker.audio.clips import Samples
    from voxcpm2_talker.request import Request

    Speak = Callable[[Request], tuple[Samples, int]]

NAMES_IN_AN_ERROR = 40


class Voices:
    """Threads may share one."""

    def __init__(self, model_folder: Path, mapped: Mapping[str, Path] | None = None) -> None:
        """Without `mapped`, the names that `announce_voices` left in the environment."""
        from voxcpm2_talker.voices.designed import DesignedVoices

        self._model_folder, self._store = model_folder, store_folder()
        self.mapped = read_mapped(announced_voices() if mapped is None else mapped)
        self.designed = DesignedVoices(model_folder, self._store)
        self._designing = {name: threading.Lock() for name in SKETCHES}

    def names(self) -> list[str]:
        return sorted({DEFAULT_VOICE, *saved_files(self._store), *self.mapped, *SKETCHES})

    def apply(self, request: Request, speak: Speak) -> Request:
        """The request with a clip in place of its voice. `speak` makes one take, for a design."""
        name = key_of(request.voice)
        if name == DEFAULT_VOICE:
            return Voice().lend_to(request)
        saved = saved_files(self._store)
        if name not in {*saved, *self.mapped, *SKETCHES}:
            raise RequestError(unknown_voice(request.voice, self.names()))
        if request.ref_audio is not None:
            return Voice().lend_to(request)
        if name in saved:
            return read_saved(name, saved[name]).lend_to(request)
        return (self.mapped.get(name) or self._design_once(name, speak)).lend_to(request)

    def built_in(self, name: str) -> Voice | None:
        """None if it is yet to be designed."""
        return stand_in(self._model_folder, name) or self.designed.find(name)

    def _design_once(self, name: str, speak: Speak) -> Voice:
        with self._designing[name]:
            return self.built_in(name) or self._design(name, speak)

    def _design(self, name: str, speak: Speak) -> Voice:
        from voxcpm2_talker.model.config import read_config
        from voxcpm2_talker.voices.design import MAX_PATCHES, Design

        config = read_config(self._model_folder)
        patch_seconds = config.samples_in / config.vae.sample_rate
        design = Design(name)
        for request in design.requests():
            samples, rate = speak(request)
            is_capped = round(len(samples) / rate / patch_seconds) >= MAX_PATCHES
            design.hear(samples, rate, is_capped)
        return self.designed.keep(design)


def unknown_voice(name: str | None, known: Iterable[str]) -> str:
    names = sorted(known)
    more = ", ..." if len(names) > NAMES_IN_AN_ERROR else ""
    return f"unknown voice {name!r:.60}; known: {', '.join(names[:NAMES_IN_AN_ERROR])}{more}"
