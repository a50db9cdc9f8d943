"""What a body asks for, once the conventions of the model that it names are applied."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from voxcpm2_talker.audio.encoders import Encoding
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.omni.protocol import EXTRA_PARAMS, GATEWAY_PARAMS, SpeechBody, unknown_param
from voxcpm2_talker.request import Request, check_length
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

Delivery = Literal["buffered", "audio", "sse"]

OPENAI_MODEL = re.compile(r"(tts-1|tts-1-hd|gpt-4o-mini-tts)(-[0-9-]+)?")  # or a dated snapshot
OPENAI_RATE = 24_000
# What the gateway does itself. Every other field goes on to vllm-omni.
OURS = {"response_format", "sample_rate", "speed", "stream", "stream_format", "extra_params"}
PASSED_ON = SpeechBody.model_fields.keys() - OURS
UNREAD_CLIP = b""  # stands for `ref_audio`, which as a string would be taken for a path


@dataclass(frozen=True)
class Order:
    body: SpeechBody
    encoding: Encoding
    delivery: Delivery
    is_openai: bool

    def request(self) -> Request:
        """Reads the whole text, so it is not for the event loop."""
        body = self.body
        check_length(body.input)  # first, since it alone costs nothing
        return Request(
            body.input,
            ref_audio=None if body.ref_audio is None else UNREAD_CLIP,
            ref_text=body.ref_text,
            # Home Assistant sends Python's word for it.
            instructions=None if body.instructions == "None" else body.instructions,
            seed=body.seed,
            max_new_tokens=body.max_new_tokens,
            voice=None if key_of(body.voice) == DEFAULT_VOICE else body.voice,
            **given(body.extra_params or {}),
        )

    def fields_of(self, piece: Request) -> dict[str, Any]:
        """The body that asks vllm-omni for one piece."""
        extra = {
            name: getattr(piece, name)
            for name in self.body.extra_params or {}
            if name not in GATEWAY_PARAMS
        }
        fields = {name: getattr(self.body, name) for name in PASSED_ON} | {
            "model": None if self.is_openai else self.body.model,
            "input": piece.text,
            "ref_text": piece.ref_text,
            "instructions": piece.instructions,
            "seed": piece.seed,
            "max_new_tokens": piece.max_new_tokens,
            "extra_params": given(extra) or None,
        }
        return given(fields)


def read_order(body: SpeechBody, model_rate: int) -> Order:
    _refuse_what_cannot_be_honoured(body)
    is_openai = bool(OPENAI_MODEL.fullmatch(body.model or ""))
    encoding = Encoding(
        body.response_format or ("mp3" if is_openai else "wav"),
        body.sample_rate or (OPENAI_RATE if is_openai else model_rate),
        body.speed or 1.0,
    )
    return Order(body, encoding, _delivery(body, is_openai), is_openai)


def given(fields: dict[str, Any]) -> dict[str, Any]:
    """A null asks for nothing."""
    return {name: value for name, value in fields.items() if value is not None}


def read_body(fields: Any, place: tuple[str | int, ...] = ()) -> SpeechBody:
    try:
        body: SpeechBody = SpeechBody.model_validate(fields)
    except ValidationError as error:
        faults = error.errors(include_url=False)
        placed = [fault | {"loc": ("body", *place, *fault["loc"])} for fault in faults]
        raise RequestValidationError(placed) from error
    return body


def _refuse_what_cannot_be_honoured(body: SpeechBody) -> None:
    for key in body.extra_params or {}:
        if key not in EXTRA_PARAMS:
            raise RequestError(unknown_param(key))
    if body.word_timestamps:
        raise RequestError("word_timestamps is not supported by VoxCPM2")


def _delivery(body: SpeechBody, is_openai: bool) -> Delivery:
    if body.is_streaming():
        return "sse" if body.is_sse_stream() else "audio"
    return "audio" if is_openai and "stream" not in body.model_fields_set else "buffered"
