"""The bodies that the gateway takes: vllm-omni's own, so that its fields and their checks hold."""

from typing import Any, Literal, Self

from vllm_omni.entrypoints.openai.protocol import audio

SPEECH_FIELDS = frozenset({"references", "speaker", *audio.OpenAICreateSpeechRequest.model_fields})
SESSION_FIELDS = frozenset({"type", "speaker", *audio.StreamingSpeechSessionConfig.model_fields})
ITEM_FIELDS = frozenset({"seed", "extra_params", "speaker", *audio.SpeechBatchItem.model_fields})


class SpeechBody(audio.OpenAICreateSpeechRequest):
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] | None = None

    def validate_streaming_constraints(self) -> Self:
        """Replaces vllm-omni's check: through the gateway every format streams."""
        return self


def max_batch_items(engine: Any) -> int:
    return int(getattr(engine, "tts_batch_max_items", 32))
