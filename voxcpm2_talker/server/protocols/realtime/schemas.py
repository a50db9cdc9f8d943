"""Parses the client's events, and translates a response's settings into our request."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from voxcpm2_talker.audio.encoders import TELEPHONE_RATE
from voxcpm2_talker.inputs.request import MAX_SPEED, MIN_SPEED, TEXT_TO_COME
from voxcpm2_talker.server.parsing import (
    OPENAI_RATE,
    ParsedSpeechRequest,
    is_openai,
    parse,
    read_body,
    with_lora,
)
from voxcpm2_talker.server.protocols import ignored
from voxcpm2_talker.server.schemas import INT64, voice_name

REALTIME_MODEL = re.compile(r"gpt-(4o-(mini-)?)?(realtime|audio)(-[\w.-]{1,60})?")
FORMATS = {"audio/pcm": "pcm", "audio/pcmu": "mulaw", "audio/pcma": "alaw"}
# `instructions` orders a chat model to read the text aloud. Only what follows this is a style.
STYLE_MARK = "Delivery instructions:"
# Fields of the API's beta. To ignore them would give audio in the wrong voice or format.
MOVED_FIELDS = {
    "voice": "audio.output.voice",
    "speed": "audio.output.speed",
    "output_audio_format": "audio.output.format",
}
ONLY_SPEECH = (
    "this server only reads text aloud: it holds no conversation and takes no audio. "
    "Send response.create, with a user's message of input_text as its input"
)

Id = Annotated[str, Field(min_length=1, max_length=512)]
Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=16),
]


class Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    @property
    def sample_rate(self) -> int:
        return OPENAI_RATE if self.type == "audio/pcm" else TELEPHONE_RATE

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        if self.rate not in (None, self.sample_rate):
            raise ValueError(f"the rate of {self.type} is always {self.sample_rate}")
        return self


class Output(BaseModel):
    format: Format | None = None
    speed: float | None = Field(default=None, ge=MIN_SPEED, le=MAX_SPEED)
    voice: Annotated[Id | None, BeforeValidator(voice_name)] = None


class Audio(BaseModel):
    output: Output | None = None


class Changes(BaseModel):
    """The settings that a session and a single response can both change."""

    model_config = ConfigDict(extra="allow")

    audio: Audio | None = None
    instructions: str | None = None
    max_output_tokens: Annotated[int, Field(ge=1, lt=INT64)] | Literal["inf"] | None = None
    output_modalities: list[Literal["audio", "text"]] | None = None

    @property
    def output(self) -> Output:
        return (self.audio and self.audio.output) or Output()

    @property
    def ignored_fields(self) -> list[str]:
        return ignored.few_of(ignored.among(self.model_extra or {}, ()))

    @model_validator(mode="after")
    def _check_supported(self) -> Self:
        if self.output_modalities is not None and "audio" not in self.output_modalities:
            raise ValueError("output_modalities must have audio, since this server only speaks")
        for name, place in MOVED_FIELDS.items():
            if name in (self.model_extra or {}):
                raise ValueError(f"{name} belongs in {place}")
        return self


class SessionChanges(Changes):
    type: Literal["realtime"] = "realtime"
    model: str | None = None


class Text(BaseModel):
    type: Literal["input_text"]
    text: str


class Message(BaseModel):
    id: Id | None = None
    type: Literal["message"] = "message"
    role: Literal["user"]
    content: list[Text]

    @model_validator(mode="before")
    @classmethod
    def _refuse_all_but_text(cls, fields: Any) -> Any:
        match fields:
            case {"role": "user", "content": list(parts)}:
                if all(part.get("type") == "input_text" for part in parts if type(part) is dict):
                    return fields
        raise ValueError(ONLY_SPEECH)


class ResponseRequest(Changes):
    input: list[Message] | None = None
    metadata: Metadata | None = None
    conversation: str | None = None  # none is held, whatever it names
    # Ours.
    language: str | None = None
    seed: int | None = None
    extra_params: dict[str, Any] | None = None


class SessionUpdate(BaseModel):
    session: SessionChanges


class ItemCreate(BaseModel):
    item: Message


class ResponseCreate(BaseModel):
    response: ResponseRequest | None = None


class ResponseCancel(BaseModel):
    response_id: Id | None = None


@dataclass(frozen=True)
class SpeechSettings:
    """The settings in force for a session, or for one response."""

    format: Format
    voice: str = "marin"
    speed: float = 1.0
    style: str = ""
    max_output_tokens: int | Literal["inf"] = "inf"

    def changed(self, changes: Changes) -> Self:
        """Returns these settings, with each that the client has given replaced."""
        instructions = changes.instructions
        style = None if instructions is None else instructions.partition(STYLE_MARK)[2].strip()
        return replace(
            self,
            format=changes.output.format or self.format,
            voice=changes.output.voice or self.voice,
            speed=changes.output.speed or self.speed,
            style=self.style if style is None else style,
            max_output_tokens=changes.max_output_tokens or self.max_output_tokens,
        )

    def as_json(self) -> dict[str, Any]:
        """Returns the fields that a session's and a response's objects share."""
        rate = {"rate": OPENAI_RATE} if self.format.type == "audio/pcm" else {}
        output = {"format": {"type": self.format.type} | rate, "voice": self.voice}
        return {
            "audio": {"output": output | {"speed": self.speed}},
            "max_output_tokens": self.max_output_tokens,
            "output_modalities": ["audio"],
        }


def is_openai_model(model: str) -> bool:
    return is_openai(model) or bool(REALTIME_MODEL.fullmatch(model))


def text_of(messages: list[Message]) -> str:
    """Joins the messages' parts, each as a paragraph."""
    return "\n\n".join(part.text for message in messages for part in message.content)


def as_ours(
    asked: ResponseRequest, settings: SpeechSettings, lora: str | None
) -> ParsedSpeechRequest:
    """Returns our form of a response's request, without its text."""
    limit = settings.max_output_tokens
    body = asked.model_dump(include={"language", "seed", "extra_params"}) | {
        "input": TEXT_TO_COME,
        "voice": settings.voice,
        "instructions": settings.style or None,
        "speed": settings.speed,
        "max_new_tokens": None if limit == "inf" else limit,
        "response_format": FORMATS[settings.format.type],
        "stream_format": "audio",
    }
    return parse(with_lora(read_body(body, ("response",)), lora), settings.format.sample_rate)
