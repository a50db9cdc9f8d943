"""Writes the events of one utterance, which is all text up to `input.done`."""

import base64
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import IO, Any

import anyio
from starlette.concurrency import run_in_threadpool

from voxcpm2_talker.audio.encoders import Pipe
from voxcpm2_talker.errors import TooLongError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.server.errors import ApiError, as_api_errors
from voxcpm2_talker.server.parsing import ParsedSpeechRequest
from voxcpm2_talker.server.protocols import timestamps
from voxcpm2_talker.server.protocols.connection import Connection
from voxcpm2_talker.server.protocols.encoding import encoder_into
from voxcpm2_talker.server.schemas import SessionConfig
from voxcpm2_talker.synthesis.buffering.sentence_buffer import SentenceBuffer
from voxcpm2_talker.synthesis.events import Audio, SentenceEnd, SentenceStart
from voxcpm2_talker.synthesis.source import SharedClip
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.synthesis.words import Word


@dataclass(frozen=True, eq=False)
class ParsedConfig:
    """A `session.config`, and what the utterances under it share."""

    config: SessionConfig
    parsed: ParsedSpeechRequest
    request: Request
    clip: SharedClip | None
    anchor: VoiceAnchor | None
    ignored_fields: list[str]
    length: int  # of its message


class Utterance:
    """Push its text to `session`, and `speak` it when the utterances before it have ended."""

    def __init__(self, connection: Connection, index: int, setup: ParsedConfig) -> None:
        delay_ms = setup.config.max_buffer_delay_ms
        self.setup = setup
        self._connection = connection
        self._index = index
        self._text = SentenceBuffer(
            setup.config.split_granularity, None if delay_ms is None else delay_ms / 1000
        )
        self.session = connection.service.session(
            setup.parsed,
            setup.request,
            connection.call,
            text=self._text,
            dialect="vllm-omni",
            clip=setup.clip,
            anchor=setup.anchor,
        )
        self._sentences_sent = 0
        self._sentence: _SentenceWriter | None = None  # between its two events
        self._interruption = anyio.CancelScope()
        self._is_abandoned = False

    @property
    def unspoken(self) -> int:
        return 0 if self._interruption.cancel_called else self._text.unspoken

    def cancel(self) -> None:
        self._interruption.cancel()

    def abandon(self) -> None:
        """Speaks only the sentences that are complete, for a socket that closes before the end."""
        self._is_abandoned = True
        self._text.close_without_the_rest()
        self.session.close()

    async def speak(self) -> None:
        """Sends every event of the utterance, its ending included."""
        try:
            with self._interruption:
                await self._send_sentences()
        finally:
            with anyio.CancelScope(shield=True):
                await self.session.aclose()
        if self._sentence:
            await self._end_sentence(self._sentence, "cancelled")
        done = {"type": "session.done", "utterance_index": self._index}
        done["total_sentences"] = self._sentences_sent
        if self._interruption.cancel_called:
            await self._connection.send(done | {"cancelled": True})
        elif not self._is_abandoned:
            await self._connection.send(done)

    async def _send_sentences(self) -> None:
        try:
            with as_api_errors():
                await anyio.lowlevel.checkpoint_if_cancelled()
                async for event in self.session:
                    if isinstance(event, SentenceStart):
                        await self._send_sentence(event.text)
        except ApiError as error:
            await self._connection.send(error_event(str(error)))

    async def _send_sentence(self, text: str) -> None:
        ids = {"utterance_index": self._index, "sentence_index": self._sentences_sent}
        sentence = _SentenceWriter(self._connection, self.setup, ids)
        await sentence.start(text)
        self._sentence = sentence
        spool = self._connection.service.spool
        try:
            with nullcontext(Pipe()) if self.setup.config.stream_audio else spool.file() as file:
                with as_api_errors():
                    reason = await self._send_audio(sentence, file)
                # This waits for a slow client, whose audio counts against the cap meanwhile.
                await self._end_sentence(sentence, reason)
        except ApiError as error:
            self.session.meter.record_error(error)
            where = f"utterance {self._index}, sentence {self._sentences_sent}"
            message = f"Generation failed for {where}: {error}"
            await self._connection.send(error_event(message, sentence.bytes_sent))
            reason = "length" if isinstance(error.__cause__, TooLongError) else "error"
            await self._end_sentence(sentence, reason, has_failed=True)

    async def _send_audio(self, sentence: "_SentenceWriter", file: IO[bytes]) -> str:
        """Sends the audio up to the sentence's end, and returns its finish reason."""
        words: list[Word] = []
        seconds = 0.0
        # Clients cut the header off each sentence and join the rest.
        encoding = replace(self.setup.parsed.encoding, tags_wav=False)
        async with encoder_into(file, encoding) as write:
            while isinstance(event := await anext(self.session), Audio):
                await write(event.samples)
                seconds = event.end
                if isinstance(file, Pipe):
                    await self._connection.pacer.wait_to_send(event)
                    await sentence.send(file.drain(), event.start, event.end, list(event.words))
                else:
                    words += event.words
            assert isinstance(event, SentenceEnd)
            if event.error:
                raise event.error
        file.seek(0)
        await sentence.send(await run_in_threadpool(file.read), 0, seconds, words)
        self.session.meter.record_sent()
        return event.finish_reason

    async def _end_sentence(
        self, sentence: "_SentenceWriter", reason: str, has_failed: bool = False
    ) -> None:
        await sentence.end(reason, has_failed)
        self._sentence = None
        self._sentences_sent += 1


class _SentenceWriter:
    def __init__(self, connection: Connection, setup: ParsedConfig, ids: dict[str, int]) -> None:
        self.bytes_sent = 0
        self._connection = connection
        self._setup = setup
        self._ids = ids
        self._chunks_sent = 0

    async def start(self, text: str) -> None:
        setup = self._setup
        await self._event(
            "audio.start",
            sentence_text=text,
            format=setup.parsed.encoding.format,
            sample_rate=setup.parsed.encoding.rate,
            **({"word_timestamps": True} if setup.config.word_timestamps else {}),
            **({"ignored_fields": setup.ignored_fields} if setup.ignored_fields else {}),
        )

    async def send(self, audio: bytes, start: float, end: float, words: list[Word]) -> None:
        if audio and self._setup.config.word_timestamps:
            await self._chunk(audio, start, end, None)
        elif audio:
            await self._connection.send(audio)
        self.bytes_sent += len(audio)
        if words:
            await self._chunk(b"", 0, end, timestamps.as_json(words))

    async def end(self, reason: str, has_failed: bool) -> None:
        await self._event(
            "audio.done", total_bytes=self.bytes_sent, error=has_failed, finish_reason=reason
        )

    async def _chunk(self, audio: bytes, start: float, end: float, words: object) -> None:
        await self._event(
            "audio.chunk",
            chunk_id=self._chunks_sent,
            chunk_start_ms=round(1000 * start),
            chunk_end_ms=round(1000 * end),
            sample_rate=self._setup.parsed.encoding.rate,
            audio_b64=base64.b64encode(audio).decode(),
            timestamps=words,
        )
        self._chunks_sent += 1

    async def _event(self, kind: str, **fields: Any) -> None:
        await self._connection.send({"type": kind} | self._ids | fields)


def error_event(message: str, bytes_sent: int = 0) -> dict[str, Any]:
    partial = {"partial_audio": True, "action": "discard"} if bytes_sent else {}
    return {"type": "error", "message": message, **partial}
