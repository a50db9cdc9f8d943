"""Word times, as vllm-omni gives them."""

import json
from collections.abc import Iterable
from typing import Any

from voxcpm2_talker.synthesis.words import Word

HEADER = "X-Word-Timestamps"
MAX_HEADER_BYTES = 4096


def as_json(words: Iterable[Word]) -> list[dict[str, Any]]:
    return [
        {"word": text, "start_ms": round(1000 * start), "end_ms": round(1000 * end)}
        for text, start, end in words
    ]


def as_header(words: Iterable[Word]) -> dict[str, str]:
    """Returns the header, or one that says it is omitted: a proxy answers 502 to a large one."""
    value = json.dumps(as_json(words), separators=(",", ":"))
    if len(value) > MAX_HEADER_BYTES:
        return {f"{HEADER}-Omitted": f"oversize; bytes={len(value)}; limit={MAX_HEADER_BYTES}"}
    return {HEADER: value}
