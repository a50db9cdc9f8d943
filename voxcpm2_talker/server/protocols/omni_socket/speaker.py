"""Speaks one utterance of vllm-omni's WebSocket. Each sentence is a request of its own."""

import asyncio
import base64
import io
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import anyio

from voxcpm2_talker.audio.encoders import Encoding, Pipe
from voxcpm2_talker.errors import TooLongError
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.server.calls import Player
from voxcpm2_talker.server.errors import ApiError, as_api_errors
from voxcpm2_talker.server.protocols.connection import Connection
from voxcpm2_talker.server.protocols.encoding import Progress, encode
from voxcpm2_talker.server.protocols.omni_socket.utterances import Utterance
from voxcpm2_talker.server.protocols.openai import timestamps
from voxcpm2_talker.synthesis.session import SynthesisSession
from voxcpm2_talker.text.script import Script


@dataclass
class Sentence:
    text: str
    session: SynthesisSession | None = None
    encoding: Encoding | None = None
    refusal: ApiError | None = None
    bytes_sent: int = 0
    chunks_sent: int = 0
    seconds_sent: float = 0
    place: dict[str, int] = field(default_factory=dict)  # once it has been announced


class Speaker:
    """One task starts sentences ahead of the listener, and another sends them in order."""

    def __init__(self, connection: Connection, utterance: Utterance) -> None:
        self._connection, self._utterance, self._setup = connection, utterance, utterance.setup
        self._started: deque[Sentence] = deque()  # the first is being sent
        self._script: Script | None = None
        self._player = Player(connection.call)
        self._live_stream = LiveStream(self._setup.encoding.speed)
        self._sent, self._has_sounded, self._has_started_all = 0, False, False
        self._change = asyncio.Condition()

    async def speak(self) -> None:
        try:
            with self._utterance.interruption:
                await self._run()
        finally:
            self._live_stream.leave()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(*(s.session.aclose() for s in self._started if s.session))
        is_cancelled = self._utterance.interruption.cancel_called
        if self._started and self._started[0].place:
            await self._end(self._started[0], "cancelled")
        if is_cancelled or not self._utterance.is_abandoned:
            done = {"utterance_index": self._utterance.index, "total_sentences": self._sent}
            await self._send(
                "session.done", **done, **({"cancelled": True} if is_cancelled else {})
            )

    async def _run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._start_ahead)
            while True:
                async with self._change:
                    await self._change.wait_for(lambda: self._started or self._has_started_all)
                if not self._started:
                    return
                await self._say(self._started[0])
                await self._tell()

    async def _tell(self) -> None:
        async with self._change:
            self._change.notify_all()

    async def _start_ahead(self) -> None:
        while True:
            async with self._change:
                await self._change.wait_for(self._has_room)
            if (text := await self._utterance.next_sentence()) is None:
                break
            sentence = await self._start(text)
            self._started.append(sentence)
            await self._tell()
        self._has_started_all = True
        await self._tell()

    def _has_room(self) -> bool:
        """The first audio waits for no other sentence, and neither does a voice that is forming."""
        opening, config = self._setup.opening, self._setup.config
        has_voice = config.ref_audio or config.voice not in (None, "default")
        may_run_ahead = self._has_sounded and (has_voice or not opening or opening.is_settled)
        return len(self._started) < (self._setup.synthesizer.ahead if may_run_ahead else 1)

    async def _start(self, text: str) -> Sentence:
        setup, service = self._setup, self._connection.service
        try:
            with as_api_errors():
                request = await asyncio.to_thread((parsed := setup.parsed(text)).request)
                size = setup.synthesizer.segment_size
                self._script = self._script or Script(request, size, protocol="vllm-omni")
                shared = {"clip": setup.clip, "script": self._script, "opening": setup.opening}
                session = service.session(
                    parsed,
                    request,
                    self._connection.call,
                    self._player,
                    live_stream=self._live_stream,
                    **shared,
                )
                await session.close().prepare(has_begun=self._has_sounded)
        except ApiError as error:
            return Sentence(text, refusal=error)
        session.start()
        return Sentence(text, session, parsed.encoding)

    async def _say(self, sentence: Sentence) -> None:
        place = {"utterance_index": self._utterance.index, "sentence_index": self._sent}
        await self._send("audio.start", **place, **self._announcement(sentence.text))
        sentence.place = place
        try:
            reason = await self._send_audio(sentence)
        except ApiError as error:
            where = f"utterance {self._utterance.index}, sentence {self._sent}"
            message = f"Generation failed for {where}: {error}"
            await self._connection.send(error_event(message, sentence.bytes_sent))
            reason = "length" if isinstance(error.__cause__, TooLongError) else "error"
            await self._end(sentence, reason, has_failed=True)
        else:
            await self._end(sentence, reason)

    async def _end(self, sentence: Sentence, reason: str | None, has_failed: bool = False) -> None:
        ending = {"total_bytes": sentence.bytes_sent, "error": has_failed, "finish_reason": reason}
        await self._send("audio.done", **sentence.place, **ending)
        self._started.popleft()
        self._sent += 1

    def _announcement(self, text: str) -> dict[str, Any]:
        setup = self._setup
        return {
            "sentence_text": text,
            "format": setup.encoding.format,
            "sample_rate": setup.encoding.rate,
            **({"word_timestamps": True} if setup.config.word_timestamps else {}),
            **({"ignored_fields": setup.ignored_fields} if setup.ignored_fields else {}),
        }

    async def _send_audio(self, sentence: Sentence) -> str | None:
        if not (sentence.session and sentence.encoding):
            raise sentence.refusal or AssertionError
        if self._setup.config.stream_audio:
            pipe = Pipe()
            await encode(
                sentence.session,
                sentence.encoding,
                pipe,
                lambda progress: self._pass_on(sentence, pipe.drain(), progress),
            )
        else:
            words = await encode(sentence.session, sentence.encoding, file := io.BytesIO())
            seconds = sentence.session.seconds / sentence.encoding.speed
            await self._pass_on(sentence, file.getvalue(), Progress(seconds, words))
        return sentence.session.finish_reason

    async def _pass_on(self, sentence: Sentence, audio: bytes, progress: Progress) -> None:
        if audio and self._setup.config.word_timestamps:
            await self._send_chunk(sentence, audio, (sentence.seconds_sent, progress.seconds), None)
        elif audio:
            await self._connection.send(audio)
        sentence.bytes_sent, sentence.seconds_sent = (
            sentence.bytes_sent + len(audio),
            progress.seconds,
        )
        if progress.words:
            words = timestamps.as_json(progress.words)
            await self._send_chunk(sentence, b"", (0, progress.seconds), words)
        if not self._has_sounded:
            self._has_sounded = True
            await self._tell()

    async def _send_chunk(
        self, sentence: Sentence, audio: bytes, span: tuple[float, float], words: object
    ) -> None:
        await self._send(
            "audio.chunk",
            **sentence.place,
            chunk_id=sentence.chunks_sent,
            chunk_start_ms=round(1000 * span[0]),
            chunk_end_ms=round(1000 * span[1]),
            sample_rate=self._setup.encoding.rate,
            audio_b64=base64.b64encode(audio).decode(),
            timestamps=words,
        )
        sentence.chunks_sent += 1

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._connection.send({"type": kind} | fields)


def error_event(message: str, bytes_sent: int = 0) -> dict[str, Any]:
    partial = {"partial_audio": True, "action": "discard"} if bytes_sent else {}
    return {"type": "error", "message": message, **partial}
