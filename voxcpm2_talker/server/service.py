"""`Service`: the state that a server's routes share, and the one place that opens sessions."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol
from weakref import WeakSet

import anyio
from anyio.abc import TaskGroup

from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.server.callers.keys import Keys
from voxcpm2_talker.server.callers.limits import Limits
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.config import Settings
from voxcpm2_talker.server.drain import Drain
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import ParsedSpeechRequest
from voxcpm2_talker.server.ref_audio import ClipFetcher
from voxcpm2_talker.server.session import ServedSession
from voxcpm2_talker.server.spool import Spool
from voxcpm2_talker.server.tracing.config import open_tracer
from voxcpm2_talker.server.usage.accounts import Accounts
from voxcpm2_talker.server.usage.meter import Meter
from voxcpm2_talker.synthesis.postprocess import Levels
from voxcpm2_talker.synthesis.source import SharedClip
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.synthesis.words import estimate
from voxcpm2_talker.voices.store import VoiceStore
from voxcpm2_talker.voices.voice import key_of

ENDING_SECONDS = 2  # that a server which is shutting down gives its calls to send their endings
POLL_SECONDS = 0.02


class Conversation(Protocol):
    """The protocol of one WebSocket or Wyoming connection."""

    @property
    def is_idle(self) -> bool:
        """Whether no turn is open, and none is being spoken."""

    async def converse(self, group: TaskGroup) -> None:
        """Serves the socket. Whatever it starts in the group ends as soon as the client leaves."""


class Service:
    def __init__(self, synthesizer: Synthesizer, settings: Settings) -> None:
        self.synthesizer = synthesizer  # has only the shared voices: see `synthesizer_for`
        self.settings = settings
        self._store = VoiceStore(synthesizer.voices.folder)
        self.conversations: set[Conversation] = set()  # one for each open socket
        self.drain = Drain(settings.drain_seconds)
        self.spool = Spool()
        self.keys = Keys(settings)
        self.limits = Limits()
        self.accounts = Accounts(settings.usage_log)
        self.tracer = open_tracer(settings.otlp_traces_endpoint)
        self._fetcher = ClipFetcher(settings.media)
        self._sessions: WeakSet[ServedSession] = WeakSet()
        self._ending: str | None = None

    def begin(
        self,
        call: Call,
        route: str,
        method: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Starts to charge and trace a call on a route that speaks."""
        call.begin(route, self.accounts, self.tracer.start(route, method, headers or {}))

    def close(self) -> None:
        """Writes the usage and the spans that wait. Python's exit does so by itself."""
        self.accounts.close()
        self.tracer.close()

    def end_sessions(self, why: str) -> None:
        """Fails every session, now and from now on, without waiting for an engine that may hang."""
        self._ending = why
        for session in self._sessions:
            session.fail(GenerationError(why))
        self.synthesizer.loras.delete_copies()

    def end_call(self, call: Call, error: ApiError) -> None:
        """Fails the sessions of one call."""
        for session in self._sessions:
            if session.call is call:
                session.fail(error)

    async def wait_for_endings(self) -> None:
        """Waits, after `end_sessions`, until each call has sent its ending and is over.

        uvicorn closes the sockets as soon as it shuts down, so await this before it does.
        """
        self.drain.close_idle_sockets()
        with anyio.move_on_after(ENDING_SECONDS):
            while self.drain.calls:
                await anyio.sleep(POLL_SECONDS)

    def synthesizer_for(self, call: Call) -> Synthesizer:
        """Returns the view for one request of a call. Nothing else finds its private voices."""
        return self.synthesizer.for_caller(call.caller.name)

    def store_for(self, call: Call, voice: str) -> VoiceStore:
        """Returns the store in which a call saves or deletes a voice. Blocks on the disk.

        An administrator's is the shared one, except for a private voice from before it was one.
        """
        caller = call.caller
        private = self._store.of_caller(caller.name)
        return self._store if caller.is_admin and key_of(voice) not in private.voices() else private

    def check_model(self, name: str | None) -> str | None:
        """Refuses an unknown `model`. Returns it if it is an adapter's name."""
        if not name or name in self.settings.model_names:
            return None
        if name not in self.synthesizer.loras:
            raise ApiError(404, f"The model `{name:.200}` does not exist.", param="model")
        return name

    async def adapter_cards(self, base: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns the adapters' entries in `/v1/models`, which as in vLLM name their `parent`."""
        names = await asyncio.to_thread(self.synthesizer.loras.names)
        own = [name for name in names if name not in self.settings.model_names]
        return [base | {"id": name, "parent": base["id"]} for name in own]

    def clip_at(self, url: str | None) -> SharedClip | None:
        if url is None:
            return None
        return SharedClip(self.synthesizer, partial(self._fetcher.fetch, url))

    async def open(
        self,
        parsed: ParsedSpeechRequest,
        call: Call,
        clip: SharedClip | None = None,
        meter: Meter | None = None,
    ) -> ServedSession:
        """Opens a session of the request's whole text. `clip` replaces its `ref_audio`."""
        request = await asyncio.to_thread(parsed.request)
        clip = clip or self.clip_at(parsed.clip_url)
        return self.session(parsed, request, call, clip=clip, meter=meter).close()

    def session(
        self, parsed: ParsedSpeechRequest, request: Request, call: Call, **options: Any
    ) -> ServedSession:
        """Opens a session for a call. `options` are those of `ServedSession`."""
        if self._ending:
            raise GenerationError(self._ending)
        session = ServedSession(
            self.synthesizer_for(call),
            request,
            "whole" if parsed.delivery == "buffered" else "live",
            call,
            keys=self.keys,
            limits=self.limits,
            levels=Levels(parsed.volume),
            aligner=estimate if parsed.body.word_timestamps else None,
            **options,
        )
        self._sessions.add(session)
        return session
