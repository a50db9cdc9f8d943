"""LiveKit's Cartesia and OpenAI classes."""

import aiohttp
from livekit.agents import Agent, AgentSession, APIConnectOptions, APIError
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.agents.voice.io import AudioOutput, AudioOutputCapabilities
from livekit.plugins import cartesia, openai
from report import KEY, VOICE, received, run

ONE_TRY = APIConnectOptions(max_retry=0, timeout=60)


async def listen(stream):
    async with stream:
        frames = [event.frame async for event in stream]
    words = [word for frame in frames for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, ())]
    return received((bytes(frame.data) for frame in frames), frames[0].sample_rate, words=words)


def written(tts, text):
    stream = tts.stream(conn_options=ONE_TRY)
    for start in range(0, len(text), 3):
        stream.push_text(text[start : start + 3])
    stream.end_input()
    return stream


class Speaker(AudioOutput):
    """Counts an agent's audio, and reports each turn as played at once."""

    def __init__(self):
        super().__init__(label="speaker", capabilities=AudioOutputCapabilities(pause=False))
        self.seconds = 0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        self.seconds += frame.duration

    def flush(self):
        super().flush()
        self.on_playback_finished(playback_position=self.seconds, interrupted=False)

    def clear_buffer(self):
        pass


async def say_in_a_session(tts, text):
    """Returns the length of the audio and the errors. LiveKit reports each retry as one too."""
    errors = []
    async with AgentSession(tts=tts, vad=None, turn_handling={"turn_detection": "manual"}) as call:
        call.on("error", lambda event: errors.append(str(event.error)))
        call.output.audio = speaker = Speaker()
        await call.start(Agent(instructions=""), record=False)
        await call.say(text)
    return {"seconds": speaker.seconds, "errors": errors}


async def main(url, text):
    results = {}
    async with aiohttp.ClientSession() as http:
        async with cartesia.TTS(base_url=url, api_key=KEY, voice=VOICE, http_session=http) as tts:
            async with written(tts, f"{text} " * 9) as interrupted:
                await anext(interrupted)
            results["socket"] = await listen(written(tts, text))
            results["bytes"] = await listen(tts.synthesize(text, conn_options=ONE_TRY))
            results["no words"] = await say_in_a_session(tts, "...")
            tts.update_options(voice="nobody")
            try:
                await listen(written(tts, text))
            except APIError as error:
                results["refusal"] = str(error)
        async with cartesia.TTS(base_url=url, api_key=KEY, http_session=http) as tts:
            results["default voice"] = await listen(written(tts, text))
    async with openai.TTS(base_url=f"{url}/v1", api_key=KEY, voice=VOICE) as tts:
        results["openai"] = await listen(tts.synthesize(text, conn_options=ONE_TRY))
    return results


if __name__ == "__main__":
    run(main)
