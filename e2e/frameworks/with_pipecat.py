"""Pipecat's classes: one text through each, and a whole telephone call."""

import asyncio
import time

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.services.cartesia.tts import CartesiaHttpTTSService, CartesiaTTSService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.services.tts_service import TextAggregationMode
from pipecat.tests.utils import SleepFrame, run_test
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner
from report import KEY, VOICE, received, run

RATE = 8000
# Pipecat gives a turn up after 3 s without audio, which a busy test machine can take.
PATIENT = {"api_key": KEY, "stop_frame_timeout_s": 60}
SETTINGS = {"settings": CartesiaTTSService.Settings(voice=VOICE), **PATIENT}


class Telephone(BaseOutputTransport):
    """Plays a byte for each sample, in real time."""

    def __init__(self):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.played, self._free_at = bytearray(), 0

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        self.played += frame.audio
        self._free_at = max(self._free_at, time.monotonic() - 0.02) + len(frame.audio) / RATE
        await asyncio.sleep(self._free_at - time.monotonic())
        return True


async def reply(worker, text):
    await worker.queue_frame(frames.LLMFullResponseStartFrame())
    for word in text.split():
        await worker.queue_frame(frames.LLMTextFrame(f" {word}"))
        await asyncio.sleep(0.03)
    await worker.queue_frame(frames.LLMFullResponseEndFrame())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def call(url, first, seconds, second):
    """The caller interrupts the first reply after so many seconds of it."""
    tts = CartesiaTTSService(
        url=f"{url.replace('http', 'ws')}/tts/websocket",
        encoding="pcm_mulaw",
        text_aggregation_mode=TextAggregationMode.TOKEN,
        **SETTINGS,
    )
    telephone, context, started = Telephone(), LLMContext(), asyncio.Event()
    pipeline = Pipeline([tts, telephone, LLMAssistantAggregator(context)])
    worker = PipelineWorker(pipeline, params=PipelineParams(audio_out_sample_rate=RATE))
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    await (runner := WorkerRunner(handle_sigint=False)).add_workers(worker)
    running = asyncio.create_task(runner.run())
    await started.wait()
    await reply(worker, first)
    await until(lambda: len(telephone.played) >= seconds * RATE)
    await worker.queue_frame(frames.InterruptionFrame())
    await until(lambda: context.get_messages())
    cut = len(telephone.played)
    await reply(worker, second)
    await until(lambda: len(context.get_messages()) == 2)
    await worker.queue_frame(frames.EndFrame())
    await running
    parts = telephone.played[:cut], telephone.played[cut:]
    history = [message["content"] for message in context.get_messages()]
    return [received([part], RATE, history=said) for part, said in zip(parts, history, strict=True)]


async def listen(tts, text):
    sent = [frames.TTSSpeakFrame(text), SleepFrame(1)]
    down, up = await run_test(tts, frames_to_send=sent, start_timeout=60)
    assert not [frame for frame in up if isinstance(frame, frames.ErrorFrame)], up
    audio = [frame for frame in down if isinstance(frame, frames.TTSAudioRawFrame)]
    return received((frame.audio for frame in audio), audio[0].sample_rate)


async def main(url, text, first, seconds):
    socket = CartesiaTTSService(url=f"{url.replace('http', 'ws')}/tts/websocket", **SETTINGS)
    settings = OpenAITTSService.Settings(voice=VOICE)
    openai = OpenAITTSService(
        base_url=f"{url}/v1", sample_rate=24_000, settings=settings, **PATIENT
    )
    return {
        "socket": await listen(socket, text),
        "bytes": await listen(CartesiaHttpTTSService(base_url=url, **SETTINGS), text),
        "openai": await listen(openai, text),
        "call": await call(url, first, float(seconds), text),
    }


if __name__ == "__main__":
    run(main)
