"""The bodies that the routes take. Their fields and bounds are those of vllm-omni's routes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, model_validator

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import MAX_SPEED, MIN_SPEED
from voxcpm2_talker.text.streaming import Granularity

INT64 = 2**63
# The voice of an agent that names none of ours. The model's default would be a new speaker on each
# connection, and LiveKit and Home Assistant open many.
STEADY_VOICE = "alloy"
# The keys that only our own routes honour, each with the value that asks for nothing.
SERVER_PARAMS = {"segment_chars": 0, "normalize": False, "markdown": False, "lexicon": {}}
SOLVER_PARAMS = ("cfg_value", "inference_timesteps", "solver", "cfg_interval")
EXTRA_PARAMS = ("mode", *SOLVER_PARAMS, "lora", *SERVER_PARAMS)
OTHER_MODELS_FIELDS = (
    "task_type",
    "ref_audio_2",
    "ambient_sound",
    "duration_seconds",
    "x_vector_only_mode",
    "speaker_embedding",
    "initial_codec_chunk_frames",
    "non_streaming_mode",
)


def voice_name(voice: Any) -> Any:
    """Returns a voice's name. OpenAI's clients send a saved voice as an object with an id."""
    if isinstance(voice, dict) and "id" not in voice:
        raise ValueError("a voice that is an object must have an 'id'")
    return voice["id"] if isinstance(voice, dict) else voice


class _Speech(BaseModel):
    """The fields that a request and a WebSocket's config share."""

    model: str | None = None
    voice: Annotated[str | None, BeforeValidator(voice_name)] = Field(
        None, validation_alias=AliasChoices("voice", "speaker")
    )
    instructions: str | None = None
    ref_text: str | None = None
    language: str | None = None
    speed: float | None = Field(1.0, ge=MIN_SPEED, le=MAX_SPEED)
    seed: int | None = Field(None, ge=-INT64, lt=INT64)
    max_new_tokens: int | None = Field(None, ge=1, lt=INT64)
    sample_rate: int | None = Field(None, gt=0)
    word_timestamps: bool = False
    extra_params: dict[str, Any] | None = None
    # These are for other models, and are refused by name if they ask for anything.
    task_type: str | None = None
    x_vector_only_mode: bool | None = None
    speaker_embedding: list[Any] | None = None
    initial_codec_chunk_frames: int | None = None
    non_streaming_mode: bool | None = None


class SpeechBody(_Speech):
    input: str
    ref_audio: str | Annotated[list[str], Field(min_length=1)] | None = None
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"] | None = (
        None
    )
    stream: bool = False
    stream_format: Literal["sse", "audio"] | None = None
    # These are for other models too.
    ref_audio_2: str | None = None
    ambient_sound: str | None = None
    duration_seconds: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_references(cls, fields: Any) -> Any:
        """Turns `references` into `ref_audio` and `ref_text`."""
        if not isinstance(fields, dict) or fields.get("references") is None:
            return fields
        match fields["references"]:
            case [{"audio_path": str(clip)} as reference] if clip:
                given = {"ref_audio": clip}
            case _:
                raise ValueError("references must hold one object, with an audio_path")
        if isinstance(text := reference.get("text"), str) and text.strip():
            given["ref_text"] = text
        for name, value in given.items():
            if fields.get(name) and fields[name] != value:
                raise ValueError(f"references and {name} disagree; give only one")
        return fields | given


class SessionConfig(_Speech):
    ref_audio: str | None = None
    response_format: Literal["mp3", "opus", "flac", "wav", "pcm", "mulaw", "alaw"] = "wav"
    stream_audio: bool = False
    split_granularity: Granularity = "none"
    max_buffer_delay_ms: int | None = Field(None, ge=0, le=60_000)

    @model_validator(mode="after")
    def _check_streaming(self) -> Self:
        if self.stream_audio and self.response_format not in ("pcm", "mulaw", "alaw"):
            raise ValueError("stream_audio requires response_format='pcm', 'mulaw' or 'alaw'")
        return self


SPEECH_FIELDS = frozenset({"references", "speaker", *SpeechBody.model_fields})
SESSION_FIELDS = frozenset({"type", "speaker", *SessionConfig.model_fields})
ITEM_FIELDS = SPEECH_FIELDS - {
    *("model", "references", "stream", "stream_format"),
    *("speaker_embedding", "ref_audio_2", "ambient_sound", "duration_seconds"),
}


def check_supported(body: Any) -> None:
    """Refuses what VoxCPM2 cannot honour, in our `SpeechBody` or in vllm-omni's."""
    for name in OTHER_MODELS_FIELDS:
        if getattr(body, name):
            raise RequestError(f"{name} is not supported by VoxCPM2")
    for key in body.extra_params or {}:
        if key not in EXTRA_PARAMS:
            known = ", ".join(EXTRA_PARAMS)
            raise RequestError(f"unknown extra_params key {key!r:.60}; known: {known}")
    if isinstance(body.ref_audio, list) and len(body.ref_audio) > 1:
        raise RequestError("ref_audio takes one clip")


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that are not null, since a null asks for nothing."""
    return {name: value for name, value in fields.items() if value is not None}
