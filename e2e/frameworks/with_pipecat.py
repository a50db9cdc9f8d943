"""Pipecat's classes: one text through each, and a whole telephone call."""

from pipecat.frames import frames
from pipecat.services.cartesia.tts import CartesiaHttpTTSService, CartesiaTTSService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.services.tts_service import TextAggregationMode
from pipecat.tests.utils import SleepFrame, run_test
from pipecat_call import PATIENT, Telephone, call
from report import VOICE, received, run

SETTINGS = {"settings": CartesiaTTSService.Settings(voice=VOICE), **PATIENT}


async def listen(tts, text):
    sent = [frames.TTSSpeakFrame(text), SleepFrame(1)]
    down, up = await run_test(tts, frames_to_send=sent, start_timeout=60)
    assert not [frame for frame in up if isinstance(frame, frames.ErrorFrame)], up
    audio = [frame for frame in down if isinstance(frame, frames.TTSAudioRawFrame)]
    return received((frame.audio for frame in audio), audio[0].sample_rate)


async def main(url, text, first, seconds):
    ws = f"{url.replace('http', 'ws')}/tts/websocket"
    socket = CartesiaTTSService(url=ws, **SETTINGS)
    by_token = CartesiaTTSService(
        url=ws, text_aggregation_mode=TextAggregationMode.TOKEN, **SETTINGS
    )
    settings = OpenAITTSService.Settings(voice=VOICE)
    openai = OpenAITTSService(
        base_url=f"{url}/v1", sample_rate=24_000, settings=settings, **PATIENT
    )
    return {
        "socket": await listen(socket, text),
        "bytes": await listen(CartesiaHttpTTSService(base_url=url, **SETTINGS), text),
        "openai": await listen(openai, text),
        "call": await call(by_token, Telephone(), first, float(seconds), text),
    }


if __name__ == "__main__":
    run(main)
