"""Wyoming on vllm-omni, with the package's own client, called as Home Assistant calls it."""

import asyncio

from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info
from wyoming.tts import (
    Synthesize,
    SynthesizeChunk,
    SynthesizeStart,
    SynthesizeStop,
    SynthesizeVoice,
)

from e2e.ear import transcribe, words_of
from e2e.server import from_pcm, wait_for

TEXT = "Hello, the next train leaves platform four at ten fifteen."


async def describe_and_stream(port):
    voice = SynthesizeVoice("alloy")
    chunks = [SynthesizeChunk(f"{word} ") for word in TEXT.split()]
    async with AsyncTcpClient("127.0.0.1", port) as client:
        await client.write_event(Describe().event())
        info = Info.from_event(await client.read_event())
        for event in (SynthesizeStart(voice), *chunks, Synthesize(TEXT, voice), SynthesizeStop()):
            await client.write_event(event.event())
        audio = b""
        while (event := await client.read_event()).type != "synthesize-stopped":
            assert event.type != "error", event.data
            audio += event.payload or b""
    return info, from_pcm(audio)


def test_a_streamed_text_is_heard(demo):
    info, audio = asyncio.run(asyncio.wait_for(describe_and_stream(demo.wyoming_port), 180))
    assert "porter" in [voice.name for voice in info.tts[0].voices]
    assert len(set(transcribe(audio)) & set(words_of(TEXT))) >= 4  # few, since it has no seed
    wait_for(lambda: "Wyoming " in demo.log.partition("is on port")[2], "the connection's line")
