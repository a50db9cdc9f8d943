"""`voxcpm2-talker serve`: `vllm serve --omni` with this project's defaults."""

import logging
import os
import re
import socket
import sys
import threading
import time
from argparse import Namespace
from pathlib import Path

import torch

from voxcpm2_talker.backends.flags import flag_of
from voxcpm2_talker.backends.vllm_omni.compat import misfit, sets_logging
from voxcpm2_talker.backends.vllm_omni.config.deploy_file import check_deploy_file
from voxcpm2_talker.backends.vllm_omni.config.model_view import typed_view
from voxcpm2_talker.backends.vllm_omni.launch.headless import run_worker
from voxcpm2_talker.backends.vllm_omni.launch.replicas import STAGE_ID, replica_flags, share_the_cpu
from voxcpm2_talker.backends.vllm_omni.names import GATEWAY
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_checkpoint
from voxcpm2_talker.machine.device import check_no_gpu_is_missed
from voxcpm2_talker.model.assembly import empty_model
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.model.lora_files import read_adapters
from voxcpm2_talker.presets import QUANTIZATIONS, find_preset
from voxcpm2_talker.server.config import WILDCARDS, Settings
from voxcpm2_talker.server.greeting import greeting
from voxcpm2_talker.voices.mapped import read_mapped

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0",
    "VLLM_OMNI_EVENT_DRIVEN_ORCH": "1",  # or it polls every millisecond, on the model's cores
    "HUMMING_DISABLE_PARALLEL_BUILD": "1",  # or each process compiles a launcher that we never use
}
ONE_A_GPU = "use --replicas, and choose their GPUs with CUDA_VISIBLE_DEVICES"
# Each flag's harmless values, and the remedy for any other. vllm-omni would ignore these flags, or
# start an engine that then refuses them.
REFUSED: dict[str, tuple[tuple[str, ...], str]] = {
    "device_ids": ((), ONE_A_GPU),
    "data_parallel_size": (("1",), ONE_A_GPU),
    "tensor_parallel_size": (("1",), ONE_A_GPU),
    "pipeline_parallel_size": (("1",), ONE_A_GPU),
    "forced_aligner": ((), "word_timestamps works without it"),
    "enable_lora": ((), "use --lora NAME=DIR"),
    "async_scheduling": ((), "a preempted request would lose a patch"),
    "kv_cache_dtype": (("auto",), "the cache has the model's dtype"),
    "speculative_config": ((), "the talker makes patches, not tokens"),
    "quantization": (QUANTIZATIONS, "it can only be int8 or int4"),
}
QUIET_LOG = Path(__file__).with_name("logging.json")  # vLLM's warnings, and all of our lines

logger = logging.getLogger(__name__)


def serve(args: Namespace, settings: Settings) -> None:
    why = misfit()
    if why:
        raise TalkerError(f"{why}: install this package's [serve] extra, or use --engine embedded")
    _check_flags(args)
    if not torch.cuda.device_count():  # unlike `is_available`, it leaves CUDA uninitialized
        check_no_gpu_is_missed()
    if settings.key_file:  # the gateway then checks VLLM_API_KEY, since vLLM would take no other
        settings = settings.for_server()
    _set_environment(settings, args.other_flags)
    flags = [*args.vllm_flags, *(flag for flag in args.other_flags if flag != "--omni")]
    if args.replicas is not None:
        flags += replica_flags(args)
    if args.deploy_config and not any(re.search("worker[-_]cls", flag) for flag in flags):
        check_deploy_file(args.deploy_config)
    # Fetched here, so that a failure is one message and not vLLM's traceback.
    model = args.model or DEFAULT_MODEL
    folder = find_checkpoint(model, args.revision, args.download_dir)
    settings = _check_files(settings, folder)
    quantization = args.quantization or find_preset(settings.preset).cpu_quantization
    share_the_cpu(args.replicas or 1, folder, is_quantized=bool(quantization))
    sys.argv = ["vllm", *_our_arguments(args, settings, model, typed_view(folder)), *flags]
    with settings.exported():
        if args.headless:
            run_worker(_run_vllm, settings, args.metrics_port)
        if not args.uds:
            address = WILDCARDS.get(args.host, args.host), args.port
            hello = greeting(model, args, settings)
            threading.Thread(target=_greet, args=(address, hello), daemon=True).start()
        _run_vllm()


def _run_vllm() -> None:
    from vllm_omni.entrypoints.cli.main import main

    try:
        main()
    except (ValueError, RuntimeError) as error:
        # vLLM refuses a flag by a `ValueError`, and has logged why an engine did not start.
        if isinstance(error, RuntimeError) and "initialization failed" not in str(error):
            raise
        logger.debug("vLLM has stopped", exc_info=True)
        raise TalkerError(" ".join(str(error).split())) from error


def _check_flags(args: Namespace) -> None:
    for name, (harmless, remedy) in REFUSED.items():
        if getattr(args, name) not in (None, *harmless):
            raise TalkerError(f"{flag_of(name)} is not supported: {remedy}")
    if args.metrics_port is not None and not args.headless:
        raise TalkerError("--metrics-port is for a --headless worker; a server has /metrics")


def _check_files(settings: Settings, model_folder: Path) -> Settings:
    """Reads the voices and adapters, so that a bad one is a message and not a worker's traceback.

    Returns the settings with the adapters' links resolved, so that all replicas load the same
    files while a trainer moves its `latest` link.
    """
    read_mapped(settings.voices)
    if settings.loras:
        read_adapters(settings.loras, empty_model(read_config(model_folder)))
    loras = {name: folder.resolve() for name, folder in settings.loras.items()}
    return settings.model_copy(update={"loras": loras})


def _set_environment(settings: Settings, flags: list[str]) -> None:
    """Sets our defaults for vLLM's variables, where the operator has set none."""
    if settings.api_keys or settings.key_file:
        os.environ.pop("VLLM_API_KEY", None)  # or vLLM would ask for that key too
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    has_variable = os.environ.keys() & {"VLLM_LOGGING_LEVEL", "VLLM_CONFIGURE_LOGGING"}
    if not has_variable and not sets_logging(flags):
        os.environ.setdefault("VLLM_LOGGING_CONFIG_PATH", str(QUIET_LOG))


def _our_arguments(args: Namespace, settings: Settings, model: str, folder: Path) -> list[str]:
    """Returns the start of vLLM's command line, with the defaults that no flag replaces."""
    arguments = ["serve", str(folder), "--omni", "--host", args.host, "--port", str(args.port)]
    arguments += ["--middleware", GATEWAY, "--disable-uvicorn-access-log"]  # the gateway logs
    if not args.served_model_name:
        arguments += ["--served-model-name", model]
    # On CUDA, vLLM's `auto` would narrow a float32 checkpoint.
    if read_config(folder).dtype == torch.float32 and not args.dtype:
        arguments += ["--dtype", "float32"]
    # The gateway checks the keys of our command line, which outrank those of a config file.
    if args.config and (settings.api_keys or settings.key_file):
        arguments += ["--api-key", ""]
    # Without a stage, vllm-omni would ignore the address, and listen for no worker.
    if args.omni_master_address and args.stage_id is None:
        arguments += ["--stage-id", STAGE_ID]
    return arguments


def _greet(address: tuple[str, int], hello: str) -> None:
    """Prints the greeting once the server listens. Any sooner, it would scroll away."""
    while not _listening(address):
        time.sleep(0.5)
    print(hello, flush=True)


def _listening(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, timeout=1).close()
    except OSError:
        return False
    return True
