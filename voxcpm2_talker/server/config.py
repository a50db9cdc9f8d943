"""What the operator has set. Each engine's launcher fills it from its own flags."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from voxcpm2_talker.errors import TalkerError

ANY = ("*",)
LIVE_STREAMS = "VOXCPM2_TALKER_MAX_LIVE_STREAMS"
ALLOWED_HOSTS = "VOXCPM2_TALKER_ALLOWED_HOSTS"
API_KEYS = "VOXCPM2_TALKER_API_KEYS"  # `serve --api-key`, as JSON; VLLM_API_KEY holds only one
HOST_PATTERN = re.compile(r"\*|(\*\.)?[\w-][\w.-]*", re.ASCII)
# Addresses that stand for every interface, and where a client on this machine finds each.
WILDCARDS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class MediaPolicy:
    """Where a `ref_audio` URL may point."""

    domains: Sequence[str] = ()
    folder: Path | None = None
    follows_redirects: bool = False
    timeout: float = 10


@dataclass(frozen=True)
class Cors:
    allow_origins: Sequence[str] = ()  # besides the server's own
    allow_methods: Sequence[str] = ANY
    allow_headers: Sequence[str] = ANY
    allow_credentials: bool = False


@dataclass(frozen=True)
class Timeouts:
    """It travels in the environment, since vLLM's parser has no room for flags of ours."""

    drain_seconds: float = 30
    hang_seconds: float = 90

    @classmethod
    def announced(cls) -> "Timeouts":
        given = {name: os.environ.get(_variable(name)) for name in asdict(cls())}
        return cls(**{name: _seconds(name, text) for name, text in given.items() if text})

    @classmethod
    def announce(cls, **seconds: str | None) -> None:
        """Checks the flags and the variables, and passes them on to the server."""
        os.environ.update({_variable(name): text for name, text in seconds.items() if text})
        cls.announced()


def _variable(name: str) -> str:
    return f"VOXCPM2_TALKER_{name.upper()}"


def _seconds(name: str, text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    flag = f"--{name.replace('_', '-')}"
    raise TalkerError(f"{flag} or {_variable(name)} must be a number from 0 up, not {text!r}")


def announce_live_streams(most: str | None) -> None:
    if most:
        os.environ[LIVE_STREAMS] = most
    announced_live_streams()


def announced_live_streams() -> int | None:
    """None leaves it to the engines' measured speed."""
    if (text := os.environ.get(LIVE_STREAMS) or "auto") == "auto":
        return None
    if text.isdecimal() and int(text):
        return int(text)
    raise TalkerError(
        f"--max-live-streams or {LIVE_STREAMS} must be auto or a whole number above 0, not {text!r}"
    )


def announce_allowed_hosts(names: str | None) -> None:
    """Checks the flag or the variable, and passes it on to the server."""
    if names is not None:
        os.environ[ALLOWED_HOSTS] = names
    announced_allowed_hosts()


def announced_allowed_hosts() -> list[str]:
    names = os.environ.get(ALLOWED_HOSTS, "").replace(",", " ").split()
    for name in names:
        if not HOST_PATTERN.fullmatch(name):
            raise TalkerError(
                f"--allowed-hosts or {ALLOWED_HOSTS} takes names without a scheme or a port, "
                f"such as tts.example.com,*.example.org, not {name!r}"
            )
    return names


def announce_api_keys(keys: Sequence[str]) -> None:
    """Passes the keys of `serve --api-key` on to the server. They replace `VLLM_API_KEY`."""
    os.environ[API_KEYS] = json.dumps(keys)
    os.environ.pop("VLLM_API_KEY", None)


def api_keys_of(flag: Sequence[str] | None) -> list[str]:
    """Returns the announced keys, or else those of the engine's own flag, or else the variable."""
    announced = json.loads(os.environ.get(API_KEYS, "[]"))
    return [key for key in announced or flag or [os.environ.get("VLLM_API_KEY")] if key]


@dataclass(frozen=True)
class Settings:
    model_names: Sequence[str]
    host: str = "127.0.0.1"  # where the server listens
    allowed_hosts: Sequence[str] = field(default_factory=announced_allowed_hosts)
    api_keys: Sequence[str] = ()
    media: MediaPolicy = MediaPolicy()
    cors: Cors = Cors()
    max_batch_items: int = 32
    timeouts: Timeouts = field(default_factory=Timeouts.announced)
    versions: Mapping[str, str] = field(default_factory=dict)  # for /version, beside ours
