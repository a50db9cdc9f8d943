"""What a body asks for, once the conventions of the model that it names are applied."""

import re
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from voxcpm2_talker.audio.encoders import G711, TELEPHONE_RATE, Encoding
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request, check_length
from voxcpm2_talker.server.errors import invalid
from voxcpm2_talker.server.schemas import SpeechBody, check_supported, given
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

Schema = TypeVar("Schema", bound=BaseModel)
Delivery = Literal["buffered", "audio", "sse"]

OPENAI_MODEL = re.compile(r"(tts-1|tts-1-hd|gpt-4o-mini-tts)(-[0-9-]+)?")  # or a dated snapshot
OPENAI_RATE = 24_000
UNREAD_CLIP = b""  # stands for `ref_audio`, which as a string would be taken for a path


@dataclass(frozen=True)
class ParsedSpeechRequest:
    body: SpeechBody
    encoding: Encoding
    delivery: Delivery

    @property
    def clip_url(self) -> str | None:
        return clip_url_of(self.body)

    def request(self) -> Request:
        return request_of(self.body)


def read_body(fields: Any, place: tuple[str | int, ...] = ()) -> SpeechBody:
    return validated(SpeechBody, fields, place)


def validated(schema: type[Schema], fields: Any, place: tuple[str | int, ...] = ()) -> Schema:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise invalid(error, place) from error


def parse(body: SpeechBody, model_rate: int) -> ParsedSpeechRequest:
    check_supported(body)
    usual_rate = OPENAI_RATE if is_openai(body.model) else model_rate
    encoding = Encoding(
        body.response_format or ("mp3" if is_openai(body.model) else "wav"),
        body.sample_rate or (TELEPHONE_RATE if body.response_format in G711 else usual_rate),
        body.speed or 1.0,
    )
    return ParsedSpeechRequest(body, encoding, _delivery(body))


def is_openai(model: str | None) -> bool:
    return bool(OPENAI_MODEL.fullmatch(model or ""))


def _delivery(body: SpeechBody) -> Delivery:
    if body.stream_format == "audio" and body.word_timestamps:
        raise RequestError("raw audio has no room for word_timestamps; use stream_format sse")
    if body.stream_format or body.stream:
        return body.stream_format or "sse"
    is_unsaid = "stream" not in body.model_fields_set and not body.word_timestamps
    return "audio" if is_openai(body.model) and is_unsaid else "buffered"


def clip_url_of(body: Any) -> str | None:
    url: str | None = body.ref_audio[0] if isinstance(body.ref_audio, list) else body.ref_audio
    return url


def request_of(body: Any) -> Request:
    """Of our `SpeechBody` or vllm-omni's. It reads the whole text, so it belongs on a thread."""
    check_length(len(body.input))  # first, since it alone costs nothing
    return Request(
        body.input,
        ref_audio=None if body.ref_audio is None else UNREAD_CLIP,
        ref_text=body.ref_text,
        # Home Assistant sends Python's word for it.
        instructions=None if body.instructions == "None" else body.instructions,
        language=body.language,
        seed=body.seed,
        max_new_tokens=body.max_new_tokens,
        voice=None if key_of(body.voice) == DEFAULT_VOICE else body.voice,
        **given(body.extra_params or {}),
    )
