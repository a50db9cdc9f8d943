"""Turns a body into a request, with the conventions of the model that it names."""

import json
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
MAX_DIGITS = 100
UNREAD_CLIP = b""  # stands for `ref_audio`, which as a string would be taken for a path


@dataclass(frozen=True)
class ParsedSpeechRequest:
    body: SpeechBody
    encoding: Encoding
    delivery: Delivery
    volume: float = 1

    @property
    def clip_url(self) -> str | None:
        return clip_url_of(self.body)

    def request(self) -> Request:
        """Builds the request. It compiles any lexicon, so call it off the event loop."""
        return request_of(self.body, speed=self.body.speed or 1.0, sample_rate=self.encoding.rate)


def load_json(text: str | bytearray) -> Any:
    """Parses a client's JSON. Raises `ValueError` or `RecursionError` if it is bad."""
    return json.loads(text, parse_int=_short_integer)


def _short_integer(digits: str) -> int:
    """Refuses a long integer, since converting one takes time by the square of its length."""
    if len(digits) > MAX_DIGITS:
        raise ValueError(f"an integer has {len(digits)} digits, and the limit is {MAX_DIGITS}")
    return int(digits)


def read_body(fields: Any, location: tuple[str | int, ...] = ()) -> SpeechBody:
    return validated(SpeechBody, fields, location)


def validated(schema: type[Schema], fields: Any, location: tuple[str | int, ...] = ()) -> Schema:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise invalid(error, location) from error


def parse(body: SpeechBody, model_rate: int) -> ParsedSpeechRequest:
    check_supported(body)
    usual_rate = OPENAI_RATE if is_openai(body.model) else model_rate
    encoding = Encoding(
        body.response_format or ("mp3" if is_openai(body.model) else "wav"),
        body.sample_rate or (TELEPHONE_RATE if body.response_format in G711 else usual_rate),
    )
    return ParsedSpeechRequest(body, encoding, _delivery(body))


def with_lora(body: SpeechBody, lora: str | None) -> SpeechBody:
    """Returns the body with the adapter that its `model` has named, if any."""
    if lora is None:
        return body
    extra = body.extra_params or {}
    if extra.get("lora") not in (None, lora):
        raise RequestError(f"model names the adapter {lora!r}, and lora names another")
    return body.model_copy(update={"extra_params": extra | {"lora": lora}})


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


def request_of(body: Any, speed: float = 1.0, sample_rate: int | None = None) -> Request:
    """Builds the request of our `SpeechBody`, or of vllm-omni's."""
    check_length(len(body.input))  # first, since it alone costs nothing
    return Request(
        body.input,
        ref_audio=None if body.ref_audio is None else UNREAD_CLIP,
        ref_text=body.ref_text,
        # Home Assistant sends Python's word for it.
        instructions=None if body.instructions == "None" else body.instructions,
        language=body.language,
        seed=body.seed,
        speed=speed,
        sample_rate=sample_rate,
        max_new_tokens=body.max_new_tokens,
        voice=None if key_of(body.voice) == DEFAULT_VOICE else body.voice,
        **given(body.extra_params or {}),
    )
