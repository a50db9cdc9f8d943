"""`voxcpm2-talker serve --engine embedded`: one process, which loads the model and listens."""

import logging
import os
import signal
import sys
from argparse import Namespace

import uvicorn
from fastapi import FastAPI

from voxcpm2_talker.backends.embedded.app import make_app
from voxcpm2_talker.backends.embedded.client import EmbeddedClient
from voxcpm2_talker.backends.embedded.flags import EmbeddedFlags, check_flags, server_settings
from voxcpm2_talker.backends.embedded.loop import Loop
from voxcpm2_talker.backends.embedded.server import Server
from voxcpm2_talker.backends.embedded.startup import start_talker
from voxcpm2_talker.core.advice import warn_if_slow
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_checkpoint, load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.machine import gc_freeze
from voxcpm2_talker.machine.device import pick_batch_size, pick_device
from voxcpm2_talker.model.config import DTYPES, read_config
from voxcpm2_talker.model.lora_slots import add_adapter_slots
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.server.config import Settings
from voxcpm2_talker.server.greeting import greeting
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.startup import served_admission, served_synthesizer
from voxcpm2_talker.synthesis.fingerprint import ModelFingerprint
from voxcpm2_talker.text import language
from voxcpm2_talker.voices import Voices

MIN_BATCH_SIZE = 32
GRACE_SECONDS = 5  # for the errors of the requests in flight to reach their clients
DTYPE_NAMES = {"float": "float32", "half": "float16"}


def serve(args: Namespace, settings: Settings) -> None:
    flags = check_flags(args)
    model = args.model or DEFAULT_MODEL
    _start_logging()
    language.preload()
    app, loop = load_app(model, flags, settings)
    config = uvicorn.Config(
        app,
        settings.host,
        args.port,
        uds=flags.uds,
        ssl_certfile=flags.ssl_certfile,
        ssl_keyfile=flags.ssl_keyfile,
        log_level="warning",
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    hello = "voxcpm2-talker is ready" if flags.uds else greeting(model, args, settings)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # before and after the server has it
    gc_freeze.settle()
    Server(config, loop, app.state.service, hello).run()


def load_app(model: str, flags: EmbeddedFlags, settings: Settings) -> tuple[FastAPI, Loop]:
    """Loads the model, and returns the server's app and its engine."""
    settings = server_settings(settings, flags, model)
    device = pick_device()
    preset = find_preset(settings.preset)
    quantization = preset.quantization(device.type, flags.quantization)  # before a download
    folder = find_checkpoint(model, flags.revision, flags.download_dir)
    voices = Voices(folder, settings.voices)
    max_positions = read_config(folder).max_positions
    if (flags.max_model_len or 0) > max_positions:
        raise TalkerError(f"--max-model-len must be at most {max_positions} for this model")
    batch_slots = flags.max_num_seqs or pick_batch_size(device, MIN_BATCH_SIZE)
    dtype = DTYPES.get(DTYPE_NAMES.get(flags.dtype, flags.dtype))
    network = load_checkpoint(folder, device, dtype, quantization, loras=settings.loras)
    if settings.lora_dir:
        add_adapter_slots(network, settings.max_loras, settings.max_lora_rank)
    talker = start_talker(
        network,
        batch_slots,
        solver=preset.solver,
        max_length=flags.max_model_len,
        utilization=flags.gpu_memory_utilization,
        graphs=not flags.enforce_eager,
    )
    warn_if_slow(talker, preset)
    loop = Loop(talker, batch_slots)
    synthesizer = served_synthesizer(
        EmbeddedClient(loop),
        PromptBuilder(folder, talker.cache.shape.max_length, network.adapters.names, preset),
        voices,
        ModelFingerprint(folder, network.config.dtype, quantization, settings.loras),
        batch_slots,
        served_admission(settings, flags.max_num_queued_reqs, lambda: loop.capacity),
        settings,
    )
    return make_app(Service(synthesizer, settings), loop, flags.root_path), loop


def _start_logging() -> None:
    logging.basicConfig(format="%(levelname)s %(asctime)s %(message)s", datefmt="%m-%d %H:%M:%S")
    level = os.environ.get("VLLM_LOGGING_LEVEL", "INFO").upper()
    if level not in logging.getLevelNamesMapping():
        raise TalkerError(f"VLLM_LOGGING_LEVEL must be a level such as INFO, not {level!r}")
    logging.getLogger("voxcpm2_talker").setLevel(level)
