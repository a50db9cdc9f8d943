"""A server's settings, from flags and from `VOXCPM2_TALKER_*` variables. A flag wins.

`serve` checks them once, and hands them to vLLM's processes as one value. Under plain
`vllm serve` or `Omni` there is no such value, and each process reads the variables.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from voxcpm2_talker.environment import PREFIX, SETTINGS_VARIABLE, read_named_paths
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.presets import PRESETS, PresetName

ANY = ("*",)
# Addresses that stand for every interface, and where a client on this machine finds each.
WILDCARDS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
# The settings that have a flag and a variable of their own name, and what each must be.
EXPECTED = {
    "preset": f"one of {', '.join(PRESETS)}",
    "drain_seconds": "a number from 0 up",
    "hang_seconds": "a number from 0 up",
    "max_live_streams": "auto or a whole number above 0",
    "allowed_hosts": "names without a scheme or a port, such as tts.example.com,*.example.org",
    "usage_log": "the path of a file",
}
NAMED_PATHS = "loras", "voices"  # here a flag adds to the variable


def _split_names(names: Any) -> Any:
    return names.replace(",", " ").split() if isinstance(names, str) else names


Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Limit = Annotated[PositiveInt | None, BeforeValidator(lambda n: None if n == "auto" else n)]
HostName = Annotated[str, Field(pattern=r"^(\*|(\*\.)?[A-Za-z0-9_-][A-Za-z0-9_.-]*)$")]
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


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


class Settings(BaseSettings):
    """What the operator has set. Get it from `load_settings`."""

    model_config = SettingsConfigDict(
        frozen=True, hide_input_in_errors=True, protected_namespaces=()
    )

    preset: PresetName = "exact"
    loras: dict[str, AbsolutePath] = Field(default_factory=dict)
    lora_dir: AbsolutePath | None = None
    max_loras: PositiveInt = 4  # of those in `lora_dir`
    max_lora_rank: PositiveInt = 64
    voices: dict[str, AbsolutePath] = Field(default_factory=dict)
    drain_seconds: Seconds = 30
    hang_seconds: Seconds = 90
    max_live_streams: Limit = None  # None leaves it to the engines' measured speed
    allowed_hosts: Annotated[Sequence[HostName], BeforeValidator(_split_names)] = ()
    api_keys: Sequence[str] = Field(default=(), repr=False)
    key_file: AbsolutePath | None = None  # its links are followed anew at each read
    watermark: bool = False
    wyoming_port: int | None = None
    wyoming_caller: str | None = None
    usage_log: AbsolutePath | None = None
    otlp_traces_endpoint: str | None = None  # None leaves it to the `OTEL_*` variables

    # The backend fills these in from vLLM's flags, with `for_server`.
    model_names: Sequence[str] = ()
    host: str = "127.0.0.1"  # where the server listens
    media: MediaPolicy = MediaPolicy()
    cors: Cors = Cors()
    max_batch_items: int = 32
    versions: Mapping[str, str] = Field(default_factory=dict)  # for /version, beside ours

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: Any, *_: Any, **__: Any
    ) -> tuple[Any, ...]:
        return init_settings, _Variables(settings_cls, env_prefix=PREFIX)

    def for_server(self, vllm_keys: Sequence[str] | None = None, **fields: Any) -> "Settings":
        """Returns a copy with `fields`, and with the API keys that apply.

        Those are the keys of `serve --api-key`, or else `vllm_keys`, or else `VLLM_API_KEY`.
        """
        keys = self.api_keys or vllm_keys or [os.environ.get("VLLM_API_KEY", "")]
        return self.model_copy(update=fields | {"api_keys": [key for key in keys if key]})

    @contextmanager
    def exported(self) -> Iterator[None]:
        """Makes `load_settings` return these for a while, in child processes too."""
        os.environ[SETTINGS_VARIABLE] = self.model_dump_json(exclude_unset=True)
        try:
            yield
        finally:
            del os.environ[SETTINGS_VARIABLE]


class _Variables(EnvSettingsSource):
    """Reads only the documented variables. Kubernetes may set others with our prefix."""

    def prepare_field_value(self, field_name: str, field: Any, value: Any, _: bool) -> Any:
        if field_name in NAMED_PATHS:
            return read_named_paths(variable_of(field_name))
        return value if value and field_name in EXPECTED else None


def variable_of(name: str) -> str:
    return PREFIX + name.upper()


def load_settings(**flags: Any) -> Settings:
    """Returns the settings from `flags`, then from `serve`, then from the variables.

    A flag of None was not given. A bad value raises a `TalkerError` that names its flag.
    """
    given = json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))
    given |= {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if name not in EXPECTED:
            raise
        raise TalkerError(
            f"--{name.replace('_', '-')} or {variable_of(name)} must be {EXPECTED[name]}, "
            f"not {problem['input']!r:.80}"
        ) from None
