"""`voxcpm2-talker serve`: `vllm serve --omni` with this project's defaults."""

import argparse
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

import torch

from voxcpm2_talker.backends.vllm_omni.compat import misfit
from voxcpm2_talker.backends.vllm_omni.config.deploy_file import check_deploy_file
from voxcpm2_talker.backends.vllm_omni.config.model_view import typed_view
from voxcpm2_talker.backends.vllm_omni.launch.headless import run_worker
from voxcpm2_talker.backends.vllm_omni.launch.replicas import STAGE_ID, replica_flags, share_the_cpu
from voxcpm2_talker.backends.vllm_omni.names import GATEWAY
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_checkpoint
from voxcpm2_talker.inputs.loras import announce_loras
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.presets import served_preset
from voxcpm2_talker.server.config import API_KEYS, WILDCARDS
from voxcpm2_talker.server.greeting import greeting
from voxcpm2_talker.voices import announce_voices

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0",
    "VLLM_OMNI_EVENT_DRIVEN_ORCH": "1",  # or it polls every millisecond, on the model's cores
    "HUMMING_DISABLE_PARALLEL_BUILD": "1",  # or each process compiles a launcher that we never use
}
# The vLLM flags that change our defaults, some with their short form.
PEEKED = (
    *("revision", "dtype", "quantization -q", "served-model-name", "deploy-config"),
    *("api-key", "ssl-certfile", "uds", "config"),
    *("stage-id", "stage-overrides", "omni-master-address -oma", "omni-dp-size-local"),
)
# vllm-omni would take each of these without a word, and do something else.
ONE_A_GPU = "use --replicas, and choose their GPUs with CUDA_VISIBLE_DEVICES"
REFUSED = {
    "--device-ids": ONE_A_GPU,
    "--data-parallel-size": ONE_A_GPU,
    "-dp": ONE_A_GPU,
    "--forced-aligner": "word_timestamps works without it",
}
QUIET_LOG = Path(__file__).with_name("logging.json")  # vLLM's warnings, and all of our lines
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
    if why := misfit():
        raise TalkerError(f"{why}: install this package's [serve] extra, or use --engine embedded")
    _check_flags(flags)
    _set_environment()
    model, given = model or DEFAULT_MODEL, _peek(flags)
    metrics_port, flags = _take_metrics_port(flags, given)
    if replicas is not None:
        flags = [*flags, *replica_flags(replicas, given, flags)]
    if given.deploy_config and not any(re.search("worker[-_]cls", flag) for flag in flags):
        check_deploy_file(given.deploy_config)
    # Fetched here, so that a failure is one message and not vLLM's traceback.
    folder = find_checkpoint(model, given.revision)
    announce_loras(loras, folder)
    announce_voices(voices)
    quantization = given.quantization or served_preset().cpu_quantization
    share_the_cpu(replicas or 1, folder, is_quantized=bool(quantization))
    sys.argv = ["vllm", *_arguments(model, typed_view(folder), host, port, flags)]

    from vllm_omni.entrypoints.cli.main import main

    if given.headless:
        run_worker(main, host, metrics_port)
    if not given.uds:
        address, hello = (WILDCARDS.get(host, host), port), greeting(model, host, port, given)
        threading.Thread(target=_greet, args=(address, hello), daemon=True).start()
    main()


def _check_flags(flags: list[str]) -> None:
    for flag, after in zip(flags, [*flags[1:], ""], strict=False):
        name, _, value = flag.replace("_", "-").partition("=")
        is_idle = name in ("--data-parallel-size", "-dp") and (value or after) == "1"
        if name in REFUSED and not is_idle:
            raise TalkerError(f"{name} is not supported: {REFUSED[name]}")


def _set_environment() -> None:
    """The operator's own values stay."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if not os.environ.keys() & {"VLLM_LOGGING_LEVEL", "VLLM_CONFIGURE_LOGGING"}:
        os.environ.setdefault("VLLM_LOGGING_CONFIG_PATH", str(QUIET_LOG))


def vllm_arguments(model: str, host: str, port: int, flags: list[str]) -> list[str]:
    return _arguments(model, find_checkpoint(model, _peek(flags).revision), host, port, flags)


def _arguments(model: str, folder: Path, host: str, port: int, flags: list[str]) -> list[str]:
    given = _peek(flags)
    arguments = ["serve", str(folder), "--omni", "--host", host, "--port", str(port)]
    arguments += ["--middleware", GATEWAY, "--disable-uvicorn-access-log"]  # the gateway logs
    if not given.served_model_name:
        arguments += ["--served-model-name", model]
    # On CUDA, vLLM's `auto` would narrow a float32 checkpoint.
    if read_config(folder).dtype == torch.float32 and not given.dtype:
        arguments += ["--dtype", "float32"]
    # The gateway checks the keys of our command line, which outrank those of a config file.
    if given.config and API_KEYS in os.environ:
        arguments += ["--api-key", ""]
    # Without a stage, vllm-omni would ignore the address, and listen for no worker.
    if given.omni_master_address and given.stage_id is None:
        arguments += ["--stage-id", STAGE_ID]
    return [*arguments, *(flag for flag in flags if flag != "--omni")]


def _peek(flags: list[str]) -> argparse.Namespace:
    """vLLM takes both spellings of a name."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name, *short in map(str.split, PEEKED):
        parser.add_argument(*dict.fromkeys((f"--{name}", f"--{name.replace('-', '_')}", *short)))
    parser.add_argument("--headless", action="store_true")
    return parser.parse_known_args(flags)[0]


def _take_metrics_port(flags: list[str], given: argparse.Namespace) -> tuple[int | None, list[str]]:
    parser = argparse.ArgumentParser("voxcpm2-talker serve", add_help=False, allow_abbrev=False)
    parser.add_argument("--metrics-port", type=int)
    ours, rest = parser.parse_known_args(flags)
    if ours.metrics_port is not None and not given.headless:
        raise TalkerError("--metrics-port is for a --headless worker; a server has /metrics")
    return ours.metrics_port, rest


def _greet(address: tuple[str, int], hello: str) -> None:
    """Waits for the server, since anything printed sooner scrolls away under its log."""
    while not _listening(address):
        time.sleep(0.5)
    print(hello, flush=True)


def _listening(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, timeout=1).close()
    except OSError:
        return False
    return True
