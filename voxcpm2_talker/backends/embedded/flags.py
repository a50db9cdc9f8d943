"""The flags of `vllm serve` that the embedded engine has too, with the same meaning."""

import json
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine.device import UTILIZATION
from voxcpm2_talker.server.config import ANY, Cors, MediaPolicy, Settings, api_keys_of

MAX_IN_FLIGHT = 1024


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _strings(text: str) -> list[str]:
    values = json.loads(text)
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ArgumentTypeError(f"{text!r} is not a JSON list of strings")
    return values


FLAGS: dict[str, dict[str, Any]] = {
    "revision": {},
    "dtype": {"choices": ["auto", "bfloat16", "float32", "float", "float16", "half"]},
    "quantization -q": {},
    "enforce-eager": {"action": "store_true"},
    "gpu-memory-utilization": {"type": float, "default": UTILIZATION},
    "max-model-len": {"type": _count},
    "max-num-seqs": {"type": _count},
    "max-num-queued-reqs": {"type": _count, "default": MAX_IN_FLIGHT},
    "served-model-name": {"nargs": "+"},
    "api-key": {"nargs": "+"},
    "allowed-media-domains": {"nargs": "+", "default": []},
    "allowed-local-media-path": {"type": Path},
    "allowed-origins": {"type": _strings, "default": ()},
    "allowed-methods": {"type": _strings, "default": ANY},
    "allowed-headers": {"type": _strings, "default": ANY},
    "allow-credentials": {"action": "store_true"},
    "root-path": {"default": ""},
    "uds": {},
    "ssl-certfile": {},
    "ssl-keyfile": {},
}


def read_flags(flags: list[str]) -> Namespace:
    """As in vLLM, a name may have underscores. Any other flag is refused by name."""
    parser = ArgumentParser("voxcpm2-talker serve", add_help=False, allow_abbrev=False)
    for names, options in FLAGS.items():
        name, *short = names.split()
        spellings = dict.fromkeys((f"--{name}", f"--{name.replace('-', '_')}", *short))
        parser.add_argument(*spellings, **options)
    given, others = parser.parse_known_args(flags)
    if others:
        raise not_embedded(others[0].partition("=")[0])
    if (folder := given.allowed_local_media_path) and not folder.is_dir():
        raise TalkerError(f"--allowed-local-media-path: there is no folder {folder}")
    return given


def not_embedded(flag: str) -> TalkerError:
    return TalkerError(
        f"the embedded engine does not take {flag}; "
        "vLLM's other flags need the [serve] extra and --engine vllm-omni"
    )


def settings_of(given: Namespace, model: str, host: str) -> Settings:
    follows = os.environ.get("VLLM_MEDIA_URL_ALLOW_REDIRECTS") == "1"
    cors = given.allowed_origins, given.allowed_methods, given.allowed_headers
    return Settings(
        model_names=given.served_model_name or [model],
        host=host,
        api_keys=api_keys_of(given.api_key),
        media=MediaPolicy(given.allowed_media_domains, given.allowed_local_media_path, follows),
        cors=Cors(*cors, given.allow_credentials),
    )
