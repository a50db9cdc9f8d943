"""The `voxcpm2-talker` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import atexit
import gc
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from voxcpm2_talker.cli.api_keys import hide_api_keys
from voxcpm2_talker.cli.flags import make_parser
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine import gc_freeze
from voxcpm2_talker.presets import announce_preset
from voxcpm2_talker.server.config import Timeouts, announce_allowed_hosts, announce_live_streams


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["serve"]:
        argv = hide_api_keys(argv)
    parser = make_parser()
    args, rest = parser.parse_known_args(argv)
    if rest and args.command != "serve":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if args.command == "say" and not (args.output or args.dry_run):
        parser.error("the following arguments are required: -o/--output")
    atexit.register(gc.freeze)  # or Python's exit spends a second on freeing torch's modules
    try:
        return _run(args, rest)
    except TalkerError as error:
        print(f"voxcpm2-talker: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as when a preview is piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(args: argparse.Namespace, rest: list[str]) -> int:
    if args.command == "bench":
        from voxcpm2_talker.cli.bench.command import bench

        return bench(args)
    if args.command == "doctor":
        from voxcpm2_talker.cli.doctor.command import doctor

        return doctor(args)
    if args.command == "say":
        from voxcpm2_talker.cli.say.command import say

        return say(args)
    if args.command == "voices":
        from voxcpm2_talker.cli.voices.command import voices

        return voices(args)
    gc_freeze.announce()
    try:
        _serve(args, rest)
    finally:
        gc_freeze.end()
    return 0


def _serve(args: argparse.Namespace, flags: list[str]) -> None:
    # argparse cannot tell a positional from the value of a flag that it does not know.
    model = flags.pop(0) if flags and not flags[0].startswith("-") else args.model
    Timeouts.announce(drain_seconds=args.drain_seconds, hang_seconds=args.hang_seconds)
    announce_live_streams(args.max_live_streams)
    announce_preset(args.preset)
    announce_allowed_hosts(args.allowed_hosts)
    where = model, args.host, args.port, flags
    loras, voices = _by_name("--lora", args.lora), _by_name("--voice", args.voice)
    if (args.engine or _default_engine()) == "vllm-omni":
        from voxcpm2_talker.backends.vllm_omni.launch import command

        command.serve(*where, replicas=args.replicas, loras=loras, voices=voices)
    else:
        from voxcpm2_talker.backends.embedded import launch

        if args.replicas not in (None, 1):
            flags.insert(0, "--replicas")  # to be refused with the other flags that it lacks
        launch.serve(*where, loras=loras, voices=voices)


def _default_engine() -> str:
    return "vllm-omni" if find_spec("vllm_omni") else "embedded"


def _by_name(flag: str, pairs: list[tuple[str, Path]]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for name, path in pairs:
        if named.setdefault(name, path) != path:
            raise TalkerError(f"{flag}: the name {name!r} is given twice")
    return named
