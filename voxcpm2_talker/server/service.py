"""What the routes work with."""

import asyncio
import logging
from functools import partial
from typing import Any

from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import ParsedSpeechRequest
from voxcpm2_talker.server.ref_audio import ClipFetcher
from voxcpm2_talker.server.settings import Settings
from voxcpm2_talker.synthesis.client import EngineClient
from voxcpm2_talker.synthesis.segment_queue import AHEAD
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.synthesis.synthesizer import SharedClip, Synthesizer
from voxcpm2_talker.synthesis.words import estimate
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.backups import recover
from voxcpm2_talker.voices.store import VoiceStore

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, synthesizer: Synthesizer, settings: Settings) -> None:
        self.synthesizer, self.settings = synthesizer, settings
        self.store = VoiceStore(synthesizer.voices.folder)
        self.sockets = 0  # that are open
        self._fetcher = ClipFetcher(settings.media)

    def check_model(self, name: str | None) -> None:
        if name and name not in self.settings.model_names:
            raise ApiError(404, f"The model `{name:.200}` does not exist.", param="model")

    def clip_at(self, url: str | None) -> SharedClip | None:
        if url is None:
            return None
        return SharedClip(self.synthesizer, partial(self._fetcher.fetch, url))

    async def open(
        self, parsed: ParsedSpeechRequest, request_id: str, clip: SharedClip | None = None
    ) -> SynthesisSession:
        """A session of the request's whole text. `clip` stands for its `ref_audio`."""
        request = await asyncio.to_thread(parsed.request)
        clip = clip or self.clip_at(parsed.clip_url)
        return self.session(parsed, request, request_id, clip=clip).close()

    def session(
        self, parsed: ParsedSpeechRequest, request: Request, request_id: str, **parts: Any
    ) -> SynthesisSession:
        """`parts` are `SynthesisSession`'s."""
        return SynthesisSession(
            self.synthesizer,
            request,
            "whole" if parsed.delivery == "buffered" else "live",
            aligner=estimate if parsed.body.word_timestamps else None,
            request_id=request_id,
            **parts,
        )


def served_synthesizer(
    client: EngineClient, prompts: PromptBuilder, voices: Voices, seats: int, limit: int | None
) -> Synthesizer:
    """For an engine with `seats` in a batch, of which one text takes a quarter at most."""
    try:
        recover(voices.folder)
    except OSError as error:
        logger.warning("An interrupted upload cannot be undone: %s", error)
    for name in voices.configured.keys() & voices.saved().keys():
        logger.warning("The uploaded voice %r hides the one configured under that name", name)
    ahead = max(1, min(AHEAD, seats // 4))
    return Synthesizer(client, prompts, voices, ahead=ahead, max_in_flight=limit)
