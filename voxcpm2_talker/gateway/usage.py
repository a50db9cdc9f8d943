"""vllm-omni's token counts, summed over the takes of one request."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

TOTALS, DETAILS = ("input_tokens", "output_tokens", "total_tokens"), ("text_tokens", "audio_tokens")
HEADERS = {name: f"x-vllm-omni-{name.replace('_', '-')}" for name in TOTALS} | {
    name: f"x-vllm-omni-input-{name.replace('_', '-')}" for name in DETAILS
}


class Usage:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add_headers(self, headers: Mapping[str, str]) -> None:
        self._counts.update({name: int(headers.get(header, 0)) for name, header in HEADERS.items()})

    def add_json(self, usage: dict[str, Any]) -> None:
        self._counts.update({name: usage[name] for name in TOTALS} | usage["input_token_details"])

    def as_headers(self) -> dict[str, str]:
        return {header: str(self._counts[name]) for name, header in HEADERS.items()}

    def as_json(self) -> dict[str, Any]:
        details = {name: self._counts[name] for name in DETAILS}
        return {name: self._counts[name] for name in TOTALS} | {"input_token_details": details}
