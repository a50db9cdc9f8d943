"""A session's token counts, as vllm-omni gives them. A clip counts as none."""

from typing import Any

from voxcpm2_talker.synthesis.generations import Usage


def as_json(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.text_tokens,
        "output_tokens": usage.patches,
        "total_tokens": usage.text_tokens + usage.patches,
        "input_token_details": {"text_tokens": usage.text_tokens, "audio_tokens": 0},
    }


def as_headers(usage: Usage) -> dict[str, str]:
    counts = as_json(usage)
    counts |= {f"input_{name}": count for name, count in counts.pop("input_token_details").items()}
    return {f"x-vllm-omni-{name.replace('_', '-')}": str(count) for name, count in counts.items()}
