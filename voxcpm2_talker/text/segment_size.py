"""Reads how much text a checkpoint speaks well in one generation."""

import json
from dataclasses import dataclass
from pathlib import Path

from voxcpm2_talker.errors import CheckpointError

DEFAULT_CHARACTERS = 300  # about 20 s, after which the model is known to drift


@dataclass(frozen=True)
class SegmentSize:
    chars: int = DEFAULT_CHARACTERS
    words: int | None = None


DEFAULT_SIZE = SegmentSize()


def read_segment_size(folder: Path) -> SegmentSize:
    """Returns the `segment_chars` and `segment_words` of config.json, or their defaults."""
    path = folder / "config.json"
    config = json.loads(path.read_bytes())
    keys = {"chars": "segment_chars", "words": "segment_words"}
    stated = {unit: config[key] for unit, key in keys.items() if key in config}
    for unit, value in stated.items():
        if type(value) is not int or value < 1:
            raise CheckpointError(f"{path}: segment_{unit} must be at least 1, not {value!r:.40}")
    return SegmentSize(**stated)
