"""Pipecat's and LiveKit's own client classes, with only the address set, against a running server.

They are not among this project's dependencies, so give them an environment of their own:

    python -m venv ../clients
    ../clients/bin/pip install 'pipecat-ai[openai]' livekit-plugins-openai
    ../clients/bin/python e2e/real_clients.py http://127.0.0.1:8000 FOLDER

What each one heard is written to FOLDER as a wav file.
"""

import asyncio
import os
import sys
import wave
from pathlib import Path

from livekit.plugins import openai as livekit_openai
from pipecat.frames.frames import ErrorFrame, TTSAudioRawFrame, TTSSpeakFrame
from pipecat.pipeline.task import PipelineParams
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.tests.utils import SleepFrame, run_test

TEXT = "Hello, the next train leaves platform four at ten fifteen."
KEY = os.environ.get("VLLM_API_KEY", "none")


async def pipecat(url):
    down, up = await run_test(
        OpenAITTSService(base_url=url, api_key=KEY),
        frames_to_send=[TTSSpeakFrame(TEXT), SleepFrame(1)],
        pipeline_params=PipelineParams(),
    )
    assert not [frame for frame in up if isinstance(frame, ErrorFrame)], up
    return [(f.audio, f.sample_rate) for f in down if isinstance(f, TTSAudioRawFrame)]


async def livekit(url, **options):
    tts = livekit_openai.TTS(base_url=url, api_key=KEY, **options)
    async with tts, tts.synthesize(TEXT) as stream:
        return [(bytes(event.frame.data), event.frame.sample_rate) async for event in stream]


def save(path, frames):
    (rate,) = {rate for _, rate in frames}
    audio = b"".join(data for data, _ in frames)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(audio)
    seconds = len(audio) / 2 / rate
    print(f"{path}: {seconds:.2f} s at {rate} Hz, in {len(frames)} frames")
    assert 2 < seconds < 7, "an implausible length for the text"


async def main(server, folder):
    url, folder = f"{server}/v1", Path(folder)
    folder.mkdir(exist_ok=True)
    save(folder / "livekit.wav", await livekit(url))
    for name in ("mp3", "opus", "aac", "flac", "wav", "pcm"):
        frames = await livekit(url, model="tts-1", response_format=name)
        save(folder / f"livekit-raw-{name}.wav", frames)
    save(folder / "pipecat.wav", await pipecat(url))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
