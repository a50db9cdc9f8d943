"""The data of the events that a client sends, and the `info` that describes this server."""

from typing import Literal

from pydantic import BaseModel
from wyoming.info import Attribution, Info, TtsProgram, TtsVoice

from voxcpm2_talker.server.schemas import STEADY_VOICE
from voxcpm2_talker.text.language import PRIORS
from voxcpm2_talker.version import version
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

LANGUAGES = sorted({*PRIORS, "ja", "nb", "zh"})
AUTHORS = Attribution("OpenBMB", "https://github.com/OpenBMB/VoxCPM")


class VoiceChoice(BaseModel):
    name: str | None = None
    speaker: str | None = None
    language: str | None = None

    @property
    def key(self) -> str:
        key = key_of(self.name or self.speaker)
        return STEADY_VOICE if key == DEFAULT_VOICE else key


class StartData(BaseModel):
    voice: VoiceChoice | None = None
    text_format: Literal["text", "ssml"] | None = None  # tags are read in either


class ChunkData(BaseModel):
    text: str


class PingData(BaseModel):
    text: str | None = None


def describe(voices: Voices) -> Info:
    """Lists every voice under every language. Blocks on the voice store, so call it on a thread."""
    listed = [
        TtsVoice(name, AUTHORS, installed=True, description=None, version=None, languages=LANGUAGES)
        for name in voices.names()
        if name != DEFAULT_VOICE
    ]
    program = TtsProgram(
        "voxcpm2-talker",
        AUTHORS,
        installed=True,
        description="VoxCPM2 text-to-speech",
        version=version(),
        voices=listed,
        supports_synthesize_streaming=True,
    )
    return Info(tts=[program])
