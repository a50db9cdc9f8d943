"""`voxcpm2-talker serve`: `vllm serve --omni` with this project's defaults."""

import argparse
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from types import MappingProxyType

import torch

from voxcpm2_talker.checkpoint import DEFAULT_MODEL, DEMO_NOTE, find_checkpoint
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.omni.plugin import GATEWAY

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0",
    "VLLM_OMNI_EVENT_DRIVEN_ORCH": "1",  # or it polls every millisecond, on the model's cores
}
WILDCARDS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
NONE: Mapping[str, Path] = MappingProxyType({})


def serve(
    model: str | None,
    host: str,
    port: int,
    flags: list[str],
    *,
    replicas: int | None = None,
    loras: Mapping[str, Path] = NONE,
    voices: Mapping[str, Path] = NONE,
) -> None:
    if find_spec("vllm_omni") is None:
        raise TalkerError("serving needs vllm-omni: install this package with its [serve] extra")
    model, given = model or DEFAULT_MODEL, _peek(flags)
    arguments = vllm_arguments(model, host, port, flags)
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if not given.uds:
        address = WILDCARDS.get(host, host), port
        threading.Thread(target=_greet, args=(address, model, given), daemon=True).start()

    from vllm_omni.entrypoints.cli.main import main

    sys.argv = ["vllm", *arguments]
    main()


def vllm_arguments(model: str, host: str, port: int, flags: list[str]) -> list[str]:
    """Fetches the model first, so that a failure is one message and not vLLM's traceback."""
    given = _peek(flags)
    folder = find_checkpoint(model, given.revision)
    arguments = ["serve", str(folder), "--omni", "--host", host, "--port", str(port)]
    arguments += ["--middleware", GATEWAY]
    if not given.served_model_name:
        arguments += ["--served-model-name", model]
    # On CUDA, vLLM's `auto` would narrow a float32 checkpoint.
    if read_config(folder).dtype == torch.float32 and not given.dtype:
        arguments += ["--dtype", "float32"]
    return [*arguments, *(flag for flag in flags if flag != "--omni")]


def _peek(flags: list[str]) -> argparse.Namespace:
    """The vLLM flags that change our defaults. vLLM takes both spellings of a name."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("revision", "dtype", "served-model-name", "api-key", "ssl-certfile", "uds"):
        parser.add_argument(*dict.fromkeys((f"--{name}", f"--{name.replace('-', '_')}")))
    return parser.parse_known_args(flags)[0]


def _greet(address: tuple[str, int], model: str, given: argparse.Namespace) -> None:
    """Waits for the server, since anything printed sooner scrolls away under its log."""
    while not _listening(address):
        time.sleep(0.5)
    host, port = address
    host = f"[{host}]" if ":" in host else host
    url = f"{'https' if given.ssl_certfile else 'http'}://{host}:{port}"
    needs_key = given.api_key or os.environ.get("VLLM_API_KEY")
    key = " -H 'Authorization: Bearer YOUR_KEY'" if needs_key else ""
    body = json.dumps({"input": "Hello, the next train leaves platform four at ten fifteen."})
    print(
        f"\nvoxcpm2-talker is ready. Open {url}/ in a browser, or try:\n\n"
        f"  curl {url}/v1/audio/speech -H 'Content-Type: application/json'{key} "
        f"-d '{body}' -o hello.wav\n\n"
        f"{DEMO_NOTE if model == 'demo' else ''}",
        flush=True,
    )


def _listening(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, timeout=1).close()
    except OSError:
        return False
    return True
