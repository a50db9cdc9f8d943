"""The command line's arguments."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path
from typing import NoReturn

from voxcpm2_talker.backends.flags import add_vllm_flags
from voxcpm2_talker.cli.arguments import (
    MODEL_HELP,
    MODELS,
    PRESET_HELP,
    add_machine_flags,
    count,
    named_path,
)
from voxcpm2_talker.cli.keys.flags import add_keys_flags
from voxcpm2_talker.cli.say.flags import add_say_flags
from voxcpm2_talker.cli.voices.flags import add_voices_flags
from voxcpm2_talker.presets import PRESETS
from voxcpm2_talker.version import version

AT_HAND_HELP = f"{MODELS} (default: openbmb/VoxCPM2 if downloaded, else full-size random weights)"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exits with one line, where argparse would print the whole usage too."""
        self.exit(2, f"{self.prog}: error: {message}\n")


def parse_arguments(arguments: list[str]) -> Namespace:
    """Returns a command's arguments. For `serve`, `other_flags` holds the words left for vLLM."""
    parser = make_parser()
    args, rest = parser.parse_known_args(arguments)
    if args.command == "serve":
        # argparse cannot tell a positional from the value of a flag that it does not know.
        if rest and not rest[0].startswith("-"):
            args.model = rest.pop(0)
        args.other_flags = rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if args.command == "say" and not (args.output or args.dry_run):
        parser.error("the following arguments are required: -o/--output")
    return args


def make_parser() -> ArgumentParser:
    parser = _Parser(prog="voxcpm2-talker", description="VoxCPM2 text-to-speech")
    parser.add_argument("--version", action="version", version=version())
    commands = parser.add_subparsers(dest="command", required=True)
    add = partial(commands.add_parser, allow_abbrev=False)
    _serve(add("serve", help="run the HTTP server"))
    add_say_flags(add("say", help="speak a text into a file"))
    add_voices_flags(add("voices", help="manage saved voices, or make a training set"))
    add_keys_flags(add("keys", help="manage the callers of a server, and their API keys"))
    _detect(add("detect", help="look for the watermark in a file"))
    _bench(add("bench", help="measure speed, in this process or against servers"))
    _doctor(add("doctor", help="check this machine and these weights"))
    return parser


def _serve(serve: ArgumentParser) -> None:
    serve.usage = "%(prog)s [MODEL] [options] [any `vllm serve` flag]"
    serve.description = f"MODEL comes before vLLM's flags, and is {MODEL_HELP}."
    serve.add_argument("--model", help=SUPPRESS)  # vLLM's other way to name it
    serve.add_argument("--host", default="127.0.0.1", help="(default: %(default)s)")
    serve.add_argument("--port", type=_port, default=8000, help="(default: %(default)s)")
    serve.add_argument(
        "--allowed-hosts",
        metavar="NAME,NAME",
        help="names that a request's Host header may have, such as a proxy's "
        "(default: localhost on loopback, otherwise any)",
    )
    serve.add_argument("--keys", type=Path, metavar="FILE", help="callers, as `keys add` writes it")
    serve.add_argument(
        "--engine",
        choices=["vllm-omni", "embedded"],
        help="(default: vllm-omni if it is installed)",
    )
    serve.add_argument("--preset", choices=PRESETS, help=PRESET_HELP)
    serve.add_argument("--replicas", type=count, metavar="N", help="copies of it, one a GPU")
    seconds = partial(serve.add_argument, metavar="S")
    seconds("--drain-seconds", help="for calls to end after SIGTERM (default: 30)")
    seconds("--hang-seconds", help="after which a stuck engine is dead; 0 is never (default: 90)")
    serve.add_argument(
        "--max-live-streams",
        metavar="N",
        help="more get a 429 (default: auto, as many as can play without a gap)",
    )
    repeated = partial(serve.add_argument, type=named_path, action="append", default=[])
    repeated("--lora", metavar="NAME=DIR", help="an adapter that requests may choose; repeatable")
    add = serve.add_argument
    add("--lora-dir", type=Path, metavar="DIR", help="each subfolder is an adapter, and may change")
    add("--max-loras", type=count, metavar="N", help="of those in memory at once (default: 4)")
    add("--max-lora-rank", type=count, metavar="R", help="of those adapters (default: 64)")
    repeated("--voice", metavar="NAME=CLIP", help="give a voice's name this clip; repeatable")
    serve.add_argument(
        "--wyoming-port", type=_port, metavar="PORT", help="also serve Home Assistant's protocol"
    )
    serve.add_argument(
        "--wyoming-caller",
        metavar="NAME",
        help="who Wyoming's clients count as: a caller of --keys, or key-N for the Nth --api-key",
    )
    serve.add_argument("--usage-log", metavar="FILE", help="gets a JSON line for each request")
    serve.add_argument(  # vLLM's, but not passed on, since vllm-omni refuses it
        "--otlp-traces-endpoint",
        "--otlp_traces_endpoint",
        metavar="URL",
        help="an OpenTelemetry collector, such as grpc://localhost:4317",
    )
    serve.add_argument("--watermark", action="store_true", help="add a watermark to all speech")
    serve.add_argument("--metrics-port", type=_port, metavar="N", help="of a --headless worker")
    add_vllm_flags(serve)


def _detect(detect: ArgumentParser) -> None:
    detect.description = "Exits with 0 if the mark is found, 1 if it is not, and 2 on an error."
    detect.add_argument("file", type=Path, metavar="FILE", help="audio, or a video with sound")


def _bench(bench: ArgumentParser) -> None:
    target = bench.add_mutually_exclusive_group()
    target.add_argument("--model", help=AT_HAND_HELP)
    target.add_argument("--url", action="append", help="a server; repeat it to compare several")
    add = bench.add_argument
    add("--api-key", metavar="KEY", help="sent to every --url")
    add("--wyoming-port", type=_port, metavar="PORT", help="the server's, for `protocols`")
    add("--authors", nargs="?", const="", metavar="MODEL", help="also run the `voxcpm` package")
    add("--concurrency", type=_counts, default="1,4,8", metavar="N,N", help="(default: 1,4,8)")
    add(
        "--scenarios",
        type=lambda text: list(dict.fromkeys(name.strip() for name in text.split(","))),
        default="short,long,cloned,staggered,poisson",
        metavar="A,B",
        help="(default: %(default)s; also clips, deep, agent, protocols, listeners and callers)",
    )
    add("--rounds", type=count, default=3, metavar="N", help="of each scenario (default: 3)")
    add(
        "--max-new-tokens",
        type=count,
        metavar="N",
        help="cut every generation at this many patches",
    )
    add("--json", type=Path, metavar="FILE", help="write the results here too")
    add("--plot", type=Path, metavar="FILE", help="draw them, as png, svg or pdf")
    add("--preset", choices=PRESETS, action="append", help="repeat it to compare (default: exact)")
    add_machine_flags(bench)


def _doctor(doctor: ArgumentParser) -> None:
    doctor.add_argument("model", nargs="?", metavar="MODEL", help=AT_HAND_HELP)
    add = doctor.add_argument
    add("--presets", type=_presets, default=list(PRESETS), metavar="A,B", help="(default: all)")
    add(
        "--whisper",
        default="openai/whisper-base",
        metavar="MODEL",
        help="counts each preset's misheard words, or is `off` (default: %(default)s)",
    )
    add_machine_flags(doctor)


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 1 << 16):
        raise ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _counts(text: str) -> list[int]:
    return sorted(set(map(count, text.split(","))))


def _presets(text: str) -> list[str]:
    names = list(dict.fromkeys(text.replace(",", " ").split()))
    if not set(names) <= PRESETS.keys():
        raise ArgumentTypeError(f"{text!r} is not a list of presets: {', '.join(PRESETS)}")
    return names
