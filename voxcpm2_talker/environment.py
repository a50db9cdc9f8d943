"""Our environment variables, for code that must not import pydantic. See `server/config.py`."""

import json
import os
from pathlib import Path

from voxcpm2_talker.errors import TalkerError

PREFIX = "VOXCPM2_TALKER_"
SETTINGS_VARIABLE = f"{PREFIX}SETTINGS"  # how `serve` hands its settings to its own processes


def is_under_serve() -> bool:
    """Returns whether `voxcpm2-talker serve` started this vLLM process."""
    return SETTINGS_VARIABLE in os.environ


def read_named_paths(variable: str) -> dict[str, Path]:
    """Returns the paths by name that a variable holds as JSON."""
    text = os.environ.get(variable, "").strip() or "{}"
    try:
        return {name: Path(path) for name, path in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise TalkerError(
            f'{variable} must be JSON such as {{"NAME": "PATH"}}, not {text!r:.80}'
        ) from error
