"""Writes the events that answer one `synthesize`, or one text that arrives in chunks."""

import anyio
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.tts import SynthesizeStopped

from voxcpm2_talker.audio.encoders import Pipe
from voxcpm2_talker.inputs.request import TEXT_TO_COME
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import parse, read_body
from voxcpm2_talker.server.protocols.encoding import encode
from voxcpm2_talker.server.protocols.wyoming.schemas import StartData, VoiceChoice
from voxcpm2_talker.server.protocols.wyoming.stream import EventStream
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.synthesis.buffering.aggregator import TextAggregator
from voxcpm2_talker.synthesis.events import Audio, Event
from voxcpm2_talker.synthesis.session import SynthesisSession

DELAY_SECONDS = 1  # for which text without an ending waits for more
WIDTH = 2  # bytes in a sample
CHANNELS = 1


class Speech:
    """One response. `open` it, add its text, and `speak` it when those before it have ended."""

    def __init__(self, stream: EventStream, is_streamed: bool) -> None:
        self.is_streamed = is_streamed
        self.error: ApiError | None = None
        self._stream = stream
        self._session: SynthesisSession | None = None
        self._pipe = Pipe()
        self._has_begun = False
        self._meter = stream.call.open_meter()

    @property
    def unspoken(self) -> int:
        return self._session.text.unspoken if self._session else 0

    def open(self, service: Service, asked: StartData) -> None:
        voice = asked.voice or VoiceChoice()
        body = {"input": TEXT_TO_COME, "voice": voice.key, "language": voice.language}
        body |= {"response_format": "pcm", "stream_format": "audio"}
        parsed = parse(read_body(body), service.synthesizer.sample_rate)
        self._encoding = parsed.encoding
        text = TextAggregator(DELAY_SECONDS)
        self._session = service.session(
            parsed, parsed.request(), self._stream.call, text=text, meter=self._meter
        )

    def add(self, text: str) -> None:
        """Adds text, unless the response has failed."""
        if self._session:
            self._session.push(text)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def fail(self, error: ApiError) -> None:
        """Stops the generation, and makes `speak` end with the first error."""
        self.error = self.error or error
        if self._session:
            self._session.fail(error)
            self._session = None

    async def speak(self) -> None:
        """Sends every event of the response. One that fails gets no `audio-stop`."""
        if self._session:
            await self._send_audio(self._session)
        if self.error:
            self._meter.fail(self.error)
            await self._stream.send_error(self.error)
        else:
            await self._begin()
            await self._stream.send(AudioStop())
        if self.is_streamed:
            await self._stream.send(SynthesizeStopped())

    async def _send_audio(self, session: SynthesisSession) -> None:
        try:
            await encode(session, self._encoding, self._pipe, self._send_chunk)
        except ApiError as error:
            self.fail(error)
        finally:
            with anyio.CancelScope(shield=True):
                await session.aclose()

    async def _send_chunk(self, event: Event) -> None:
        audio = self._pipe.drain()
        if audio and isinstance(event, Audio):
            await self._begin()
            milliseconds = round(1000 * event.start)
            chunk = AudioChunk(self._encoding.rate, WIDTH, CHANNELS, audio, milliseconds)
            await self._stream.send(chunk)

    async def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            await self._stream.send(AudioStart(self._encoding.rate, WIDTH, CHANNELS))
