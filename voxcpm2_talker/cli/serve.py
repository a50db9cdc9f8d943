"""`voxcpm2-talker serve`: turns its flags into settings, and starts a backend."""

import asyncio
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine import gc_freeze
from voxcpm2_talker.server.callers import key_file
from voxcpm2_talker.server.config import EXPECTED, Settings, load_settings
from voxcpm2_talker.server.tracing.config import export_protocol
from voxcpm2_talker.server.usage.log import check_can_write


def serve(args: Namespace) -> int:
    settings = settings_of(args)
    if args.watermark and not args.headless and not find_spec("perth"):
        raise TalkerError("--watermark needs this package's [watermark] extra; install it")
    gc_freeze.collect_rarely()
    try:
        _check_keys(args, settings)
        _check_wyoming(args, settings)
        _check_lora_dir(args, settings)
        _check_records(args, settings)
        _launch(args, settings)
    finally:
        gc_freeze.collect_as_usual()
    return 0


def settings_of(args: Namespace) -> Settings:
    return load_settings(
        **{name: getattr(args, name) for name in EXPECTED},
        loras=_by_name("--lora", args.lora),
        lora_dir=args.lora_dir,
        max_loras=args.max_loras,
        max_lora_rank=args.max_lora_rank,
        voices=_by_name("--voice", args.voice),
        api_keys=args.api_key,
        key_file=args.keys,
        host=args.host,
        watermark=args.watermark,
        wyoming_port=args.wyoming_port,
        wyoming_caller=args.wyoming_caller,
        otlp_traces_endpoint=args.otlp_traces_endpoint,
    )


def _check_keys(args: Namespace, settings: Settings) -> None:
    """Reads the key file, so that no model loads in vain."""
    if settings.key_file:
        if args.headless:
            raise TalkerError("--keys is for a server, and not for a --headless worker")
        key_file.read(settings.key_file)


def _check_wyoming(args: Namespace, settings: Settings) -> None:
    if args.wyoming_port is None:
        if args.wyoming_caller is not None:
            raise TalkerError("--wyoming-caller needs --wyoming-port")
        return
    if args.headless:
        raise TalkerError("--wyoming-port is for a server, and not for a --headless worker")
    if args.wyoming_port in (0, args.port):
        raise TalkerError("--wyoming-port needs a port of its own, such as 10200")
    if not find_spec("wyoming"):
        raise TalkerError("--wyoming-port needs this package's [wyoming] extra; install it")
    from voxcpm2_talker.server.protocols.wyoming.listener import check_can_listen

    asyncio.run(check_can_listen(settings.for_server()))


def _check_lora_dir(args: Namespace, settings: Settings) -> None:
    if settings.lora_dir is None:
        if args.max_loras or args.max_lora_rank:
            raise TalkerError("--max-loras and --max-lora-rank need --lora-dir")
    elif not settings.lora_dir.is_dir():
        raise TalkerError(f"--lora-dir: {settings.lora_dir} is not a folder")
    elif args.omni_master_address:
        raise TalkerError("--lora-dir works on one host; give a head and its workers --lora")


def _check_records(args: Namespace, settings: Settings) -> None:
    """Raises what opening the usage log and the tracer would, so that no model loads in vain."""
    if args.headless:
        if args.usage_log:
            raise TalkerError("--usage-log is for a server, and not for a --headless worker")
        return
    export_protocol(settings.otlp_traces_endpoint)
    if settings.usage_log:
        check_can_write(settings.usage_log)


def _launch(args: Namespace, settings: Settings) -> None:
    if args.engine == "vllm-omni" or (args.engine is None and find_spec("vllm_omni")):
        from voxcpm2_talker.backends.vllm_omni.launch import command

        command.serve(args, settings)
    else:
        from voxcpm2_talker.backends.embedded import launch

        launch.serve(args, settings)


def _by_name(flag: str, pairs: list[tuple[str, Path]]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for name, path in pairs:
        if named.setdefault(name, path) != path:
            raise TalkerError(f"{flag}: the name {name!r} is given twice")
    return named
