"""The `voxcpm2-talker` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import atexit
import gc
import os
import sys

from voxcpm2_talker.cli.credentials import hide_credentials
from voxcpm2_talker.cli.flags import parse_arguments
from voxcpm2_talker.errors import TalkerError


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    args = parse_arguments(argv)
    if args.command == "serve":
        hide_credentials(argv, args.api_key or [], args.hf_token)
    atexit.register(gc.freeze)  # or Python's exit spends a second on freeing torch's modules
    try:
        return _run(args)
    except TalkerError as error:
        print(f"voxcpm2-talker: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as when a preview is piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(args: argparse.Namespace) -> int:
    if args.command == "bench":
        from voxcpm2_talker.cli.bench.command import bench

        return bench(args)
    if args.command == "detect":
        from voxcpm2_talker.cli.detect import detect

        return detect(args)
    if args.command == "doctor":
        from voxcpm2_talker.cli.doctor.command import doctor

        return doctor(args)
    if args.command == "keys":
        from voxcpm2_talker.cli.keys.command import keys

        return keys(args)
    if args.command == "say":
        from voxcpm2_talker.cli.say.command import say

        return say(args)
    if args.command == "voices":
        from voxcpm2_talker.cli.voices.command import voices

        return voices(args)
    from voxcpm2_talker.cli.serve import serve

    return serve(args)
