"""`voxcpm2-talker serve --engine embedded`: one process, which loads the model and listens."""

import logging
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from voxcpm2_talker.backends.embedded.app import make_app
from voxcpm2_talker.backends.embedded.client import EmbeddedClient
from voxcpm2_talker.backends.embedded.flags import read_flags, settings_of
from voxcpm2_talker.backends.embedded.loop import Loop
from voxcpm2_talker.backends.embedded.server import Server
from voxcpm2_talker.backends.embedded.startup import start_talker
from voxcpm2_talker.core.advice import warn_if_slow
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_checkpoint, load_checkpoint
from voxcpm2_talker.inputs.loras import served_loras
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.machine import gc_freeze
from voxcpm2_talker.machine.device import pick_batch_size, pick_device
from voxcpm2_talker.model.config import DTYPES, read_config
from voxcpm2_talker.presets import served_preset
from voxcpm2_talker.server.config import Settings
from voxcpm2_talker.server.greeting import greeting
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.startup import served_synthesizer
from voxcpm2_talker.synthesis.fingerprint import ModelFingerprint
from voxcpm2_talker.text import language
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.mapped import announced_voices

MIN_BATCH_SIZE = 32
GRACE_SECONDS = 5  # for the errors of the requests in flight to reach their clients
DTYPE_NAMES = {"float": "float32", "half": "float16"}


def serve(
    model: str | None,
    host: str,
    port: int,
    flags: list[str],
    *,
    loras: Mapping[str, Path],
    voices: Mapping[str, Path],
) -> None:
    model, given = model or DEFAULT_MODEL, read_flags(flags)
    _start_logging()
    language.load_soon()
    app, loop = load_app(
        model, given, served_loras() | dict(loras), announced_voices() | dict(voices), host
    )
    listening = {name: getattr(given, name) for name in ("uds", "ssl_certfile", "ssl_keyfile")}
    config = uvicorn.Config(
        app, host, port, log_level="warning", timeout_graceful_shutdown=GRACE_SECONDS, **listening
    )
    hello = greeting(model, host, port, given) if not given.uds else "voxcpm2-talker is ready"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # before and after the server has it
    gc_freeze.settle()
    Server(config, loop, app.state.service, hello).run()


def load_app(
    model: str,
    given: Namespace,
    loras: Mapping[str, Path],
    clips: Mapping[str, Path],
    host: str = Settings.host,
) -> tuple[FastAPI, Loop]:
    device = pick_device()
    preset = served_preset()
    quantization = preset.quantization(device.type, given.quantization)  # before a download
    folder = find_checkpoint(model, given.revision)
    voices, most = Voices(folder, clips), read_config(folder).max_positions
    if (given.max_model_len or 0) > most:
        raise TalkerError(f"--max-model-len must be at most {most} for this model")
    seats = given.max_num_seqs or pick_batch_size(device, MIN_BATCH_SIZE)
    dtype = DTYPES.get(DTYPE_NAMES.get(given.dtype, given.dtype))
    network = load_checkpoint(folder, device, dtype, quantization, loras=loras)
    talker = start_talker(
        network,
        seats,
        solver=preset.solver,
        max_length=given.max_model_len,
        utilization=given.gpu_memory_utilization,
        graphs=not given.enforce_eager,
    )
    warn_if_slow(talker, preset)
    loop = Loop(talker, seats)
    prompts = PromptBuilder(folder, talker.cache.shape.max_length, network.adapters.names, preset)
    client, limit = EmbeddedClient(loop), given.max_num_queued_reqs
    fingerprint = ModelFingerprint(folder, network.config.dtype, quantization, loras)
    synthesizer = served_synthesizer(
        client, prompts, voices, fingerprint, seats, limit, lambda: loop.capacity
    )
    service = Service(synthesizer, settings_of(given, model, host))
    return make_app(service, loop, given.root_path), loop


def _start_logging() -> None:
    logging.basicConfig(format="%(levelname)s %(asctime)s %(message)s", datefmt="%m-%d %H:%M:%S")
    level = os.environ.get("VLLM_LOGGING_LEVEL", "INFO").upper()
    if level not in logging.getLevelNamesMapping():
        raise TalkerError(f"VLLM_LOGGING_LEVEL must be a level such as INFO, not {level!r}")
    logging.getLogger("voxcpm2_talker").setLevel(level)
