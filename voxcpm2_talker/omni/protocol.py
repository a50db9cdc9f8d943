"""The bodies that the gateway takes: vllm-omni's own, so that its fields and their checks hold."""

from typing import Any, Literal, Self

from vllm_omni.entrypoints.openai.protocol import audio

SPEECH_FIELDS = frozenset({"references", "speaker", *audio.OpenAICreateSpeechRequest.model_fields})
SESSION_FIELDS = frozenset({"type", "speaker", *audio.StreamingSpeechSessionConfig.model_fields})
ITEM_FIELDS = frozenset({"seed", "extra_params", "speaker", *audio.SpeechBatchItem.model_fields})
GATEWAY_PARAMS = {"segment_chars": 0, "normalize": False}  # with the values that ask for nothing
EXTRA_PARAMS = ("mode", "cfg_value", "inference_timesteps", "lora", *GATEWAY_PARAMS)


class SpeechBody(audio.OpenAICreateSpeechRequest):
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] | None = None

    def validate_streaming_constraints(self) -> Self:
        """Replaces vllm-omni's check: through the gateway every format streams."""
        return self


def unknown_param(key: str) -> str:
    return f"unknown extra_params key {key!r:.60}; known: {', '.join(EXTRA_PARAMS)}"


def max_batch_items(engine: Any) -> int:
    return int(getattr(engine, "tts_batch_max_items", 32))
