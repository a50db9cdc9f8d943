"""A Pipecat pipeline that plays two replies in real time, and is interrupted in the first."""

import asyncio
import base64
import json
import time

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.serializers.twilio import TwilioFrameSerializer
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner
from report import KEY, received

# Pipecat gives a turn up after 3 s without audio, which a busy test machine can take.
PATIENT = {"api_key": KEY, "stop_frame_timeout_s": 60}


class Speaker(BaseOutputTransport):
    """Plays 16-bit samples in real time."""

    def __init__(self, rate):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.rate = rate
        self.played = bytearray()
        self.seconds = 0
        self._free_at = 0

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def encoded(self, frame):
        return frame.audio

    async def write_audio_frame(self, frame):
        self.played += await self.encoded(frame)
        seconds = len(frame.audio) / 2 / self.rate
        self.seconds += seconds
        self._free_at = max(self._free_at, time.monotonic() - 0.02) + seconds
        await asyncio.sleep(self._free_at - time.monotonic())
        return True


class Telephone(Speaker):
    """Plays the μ-law that Pipecat's serializer would send to Twilio."""

    def __init__(self):
        super().__init__(8000)
        params = TwilioFrameSerializer.InputParams(auto_hang_up=False)
        self._serializer = TwilioFrameSerializer("stream", params=params)

    async def encoded(self, frame):
        message = json.loads(await self._serializer.serialize(frame))
        return base64.b64decode(message["media"]["payload"])


async def reply(worker, text):
    await worker.queue_frame(frames.LLMFullResponseStartFrame())
    for word in text.split():
        await worker.queue_frame(frames.LLMTextFrame(f" {word}"))
        await asyncio.sleep(0.03)
    await worker.queue_frame(frames.LLMFullResponseEndFrame())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def call(tts, speaker, first, seconds, second):
    """The caller interrupts the first reply after so many seconds of it."""
    context = LLMContext()
    started = asyncio.Event()
    errors = []
    pipeline = Pipeline([tts, speaker, LLMAssistantAggregator(context)])
    worker = PipelineWorker(pipeline, params=PipelineParams(audio_out_sample_rate=speaker.rate))
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    worker.add_event_handler("on_pipeline_error", lambda _, frame: errors.append(frame))
    await (runner := WorkerRunner(handle_sigint=False)).add_workers(worker)
    running = asyncio.create_task(runner.run())
    await started.wait()
    await reply(worker, first)
    await until(lambda: speaker.seconds >= seconds or errors)
    assert not errors, errors
    await worker.queue_frame(frames.InterruptionFrame())
    await until(lambda: context.get_messages())
    cut = len(speaker.played)
    await reply(worker, second)
    await until(lambda: len(context.get_messages()) == 2)
    await worker.queue_frame(frames.EndFrame())
    await running
    assert not errors, errors
    parts = speaker.played[:cut], speaker.played[cut:]
    history = [message["content"] for message in context.get_messages()]
    return [
        received([part], speaker.rate, history=said)
        for part, said in zip(parts, history, strict=True)
    ]
