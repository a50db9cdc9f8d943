"""What the routes work with."""

import asyncio
from functools import partial
from typing import Any
from weakref import WeakSet

from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.server.calls import Call, MeteredSession, Player
from voxcpm2_talker.server.config import Settings
from voxcpm2_talker.server.drain import Drain
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import ParsedSpeechRequest
from voxcpm2_talker.server.ref_audio import ClipFetcher
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.synthesis.synthesizer import SharedClip, Synthesizer
from voxcpm2_talker.synthesis.words import estimate
from voxcpm2_talker.voices.store import VoiceStore


class Service:
    def __init__(self, synthesizer: Synthesizer, settings: Settings) -> None:
        self.synthesizer, self.settings = synthesizer, settings
        self.store = VoiceStore(synthesizer.voices.folder)
        self.sockets = 0  # that are open
        self.drain = Drain(settings.timeouts.drain_seconds)
        self._fetcher = ClipFetcher(settings.media)
        self._sessions: WeakSet[SynthesisSession] = WeakSet()
        self._ending: str | None = None

    def end_sessions(self, why: str) -> bool:
        """They fail with no word from the engine, which may hang. True if any call is under way."""
        self._ending = why
        for session in self._sessions:
            session.fail(GenerationError(why))
        return self.drain.calls > 0

    def check_model(self, name: str | None) -> None:
        if name and name not in self.settings.model_names:
            raise ApiError(404, f"The model `{name:.200}` does not exist.", param="model")

    def clip_at(self, url: str | None) -> SharedClip | None:
        if url is None:
            return None
        return SharedClip(self.synthesizer, partial(self._fetcher.fetch, url))

    async def open(
        self, parsed: ParsedSpeechRequest, call: Call, clip: SharedClip | None = None
    ) -> SynthesisSession:
        """A session of the request's whole text. `clip` stands for its `ref_audio`."""
        request = await asyncio.to_thread(parsed.request)
        clip = clip or self.clip_at(parsed.clip_url)
        return self.session(parsed, request, call, clip=clip).close()

    def session(
        self,
        parsed: ParsedSpeechRequest,
        request: Request,
        call: Call,
        player: Player | None = None,
        **parts: Any,
    ) -> SynthesisSession:
        """Sessions of one turn share a `player`. `parts` are `SynthesisSession`'s."""
        if self._ending:
            raise GenerationError(self._ending)
        is_live = parsed.delivery != "buffered"
        session = MeteredSession(
            self.synthesizer,
            request,
            "live" if is_live else "whole",
            call=call,
            player=player or (Player(call) if is_live else None),
            speed=parsed.encoding.speed,
            aligner=estimate if parsed.body.word_timestamps else None,
            request_id=call.id,
            **parts,
        )
        self._sessions.add(session)
        return session
