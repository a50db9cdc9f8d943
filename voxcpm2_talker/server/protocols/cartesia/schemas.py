"""Parses Cartesia's request, and translates it into ours."""

import re
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from voxcpm2_talker.inputs.request import MAX_SPEED, MIN_SPEED, TEXT_TO_COME, Request
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.parsing import ParsedSpeechRequest, parse, read_body, with_lora
from voxcpm2_talker.server.schemas import STEADY_VOICE, voice_name
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

CARTESIA_MODEL = re.compile(r"sonic([-.][\w.-]+)?")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
FORMATS = {"pcm_s16le": "pcm", "pcm_f32le": "f32", "pcm_mulaw": "mulaw", "pcm_alaw": "alaw"}
SPEEDS = {"slow": 0.8, "normal": 1.0, "fast": 1.2}

ContextId = Annotated[str, Field(min_length=1, max_length=256)]


class OutputFormat(BaseModel):
    container: Literal["raw", "wav", "mp3"] = "raw"
    encoding: Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"] = "pcm_s16le"
    sample_rate: int = Field(gt=0)
    bit_rate: Literal[32_000, 64_000, 96_000, 128_000, 192_000] | None = None


class GenerationConfig(BaseModel):
    speed: float | None = Field(default=None, ge=MIN_SPEED, le=MAX_SPEED)
    volume: float | None = Field(default=None, gt=0, le=4)
    emotion: str | None = Field(default=None, max_length=200)


class TextMessage(BaseModel):
    """The fields that count in every message of a turn."""

    context_id: ContextId | None = None
    transcript: str | None = None
    goes_on: bool | None = Field(None, alias="continue")
    flush: bool | None = None
    cancel: bool | None = None


class SpeedMessage(BaseModel):
    """The fields that set the speed, which may change from one message of a turn to the next."""

    speed: Literal["slow", "normal", "fast"] | None = None
    generation_config: GenerationConfig | None = None

    @property
    def speed_factor(self) -> float | None:
        config = self.generation_config or GenerationConfig()
        return config.speed or (SPEEDS[self.speed] if self.speed else None)


class CartesiaRequest(TextMessage, SpeedMessage):
    """A request over HTTP, or a turn's first message."""

    output_format: OutputFormat
    voice: Annotated[str | None, BeforeValidator(voice_name)] = None
    model: str | None = Field(None, alias="model_id")
    language: str | None = None
    add_timestamps: bool | None = None
    max_buffer_delay_ms: int | None = Field(None, ge=0, le=60_000)
    # Ours.
    seed: int | None = None
    extra_params: dict[str, Any] | None = None


FIELDS = frozenset(field.alias or name for name, field in CartesiaRequest.model_fields.items())


def as_ours(
    asked: CartesiaRequest, service: Service, call: Call
) -> tuple[ParsedSpeechRequest, Request]:
    """Builds the request, without its text. Blocks on the voice store, so call it on a thread."""
    lora = service.check_model(None if CARTESIA_MODEL.fullmatch(asked.model or "") else asked.model)
    config = asked.generation_config or GenerationConfig()
    output = asked.output_format
    body = asked.model_dump(include={"language", "seed", "extra_params"}) | {
        "input": TEXT_TO_COME,
        "voice": _voice(asked.voice, service.synthesizer_for(call).voices),
        "instructions": None if config.emotion == "neutral" else config.emotion,
        "speed": asked.speed_factor or 1.0,
        "sample_rate": output.sample_rate,
        "word_timestamps": bool(asked.add_timestamps),
    }
    parsed = parse(with_lora(read_body(body), lora), service.synthesizer.sample_rate)
    samples = FORMATS[output.encoding]
    encoding = replace(
        parsed.encoding,
        format=samples if output.container == "raw" else output.container,
        in_wav=samples,
        bit_rate=output.bit_rate,
    )
    parsed = replace(parsed, encoding=encoding, delivery="audio", volume=config.volume or 1)
    return parsed, parsed.request()


def _voice(name: str | None, voices: Voices) -> str:
    key = key_of(name)
    is_theirs = UUID.fullmatch(key) and key not in voices.names()
    return STEADY_VOICE if key == DEFAULT_VOICE or is_theirs else key
