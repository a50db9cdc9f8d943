"""The `voxcpm2-talker` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import json
import sys
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from voxcpm2_talker.errors import TalkerError

if TYPE_CHECKING:
    from voxcpm2_talker import Request, Speech

MODEL_HELP = "a hub id, a folder, or `demo`, the built-in test voice (default: openbmb/VoxCPM2)"
REQUEST_FLAGS = {
    "ref_audio": (Path, "FILE", "a clip of the voice to clone"),
    "ref_text": (str, "TEXT", "what the clip says; with it, the clip is continued"),
    "mode": (str, "MODE", "reference, continuation or ref_continuation"),
    "instructions": (str, "TEXT", "a style, or a description of the voice"),
    "seed": (int, "N", "repeats a take (default: a fresh one)"),
    "max_new_tokens": (int, "N", "at most this many patches of 160 ms"),
    "cfg_value": (float, "X", "strength of guidance (default: 2.0)"),
    "inference_timesteps": (int, "N", "solver steps a patch (default: 10)"),
}


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if rest and args.command != "serve":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        if args.command == "serve":
            _serve(args, rest)
        else:
            _say(args)
    except TalkerError as error:
        print(f"voxcpm2-talker: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="voxcpm2-talker", description="VoxCPM2 text-to-speech")
    parser.add_argument("--version", action="version", version=version("voxcpm2-talker"))
    commands = parser.add_subparsers(dest="command", required=True)

    serve = commands.add_parser(
        "serve",
        help="run the HTTP server",
        usage="%(prog)s [MODEL] [--host HOST] [--port PORT] [any `vllm serve` flag]",
        description=f"MODEL comes before vLLM's flags, and is {MODEL_HELP}.",
        allow_abbrev=False,
    )
    serve.add_argument("--model", help=argparse.SUPPRESS)  # vLLM's other way to name it
    serve.add_argument("--host", default="127.0.0.1", help="(default: %(default)s)")
    serve.add_argument("--port", type=int, default=8000, help="(default: %(default)s)")

    say = commands.add_parser("say", help="speak a text into a file", allow_abbrev=False)
    source = say.add_mutually_exclusive_group(required=True)
    source.add_argument("text", nargs="?", metavar="TEXT")
    source.add_argument("--file", type=Path, help="read the text from a UTF-8 or UTF-16 file")
    say.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="wav, flac, mp3 or ogg"
    )
    say.add_argument("--model", help=MODEL_HELP)
    for name, (kind, metavar, text) in REQUEST_FLAGS.items():
        say.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)
    say.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    say.add_argument("--dtype", choices=["float32", "bfloat16"], help="(default: the model's)")
    return parser


def _serve(args: argparse.Namespace, flags: list[str]) -> None:
    from voxcpm2_talker.omni.launch import serve

    # argparse cannot tell a positional from the value of a flag that it does not know.
    model = flags.pop(0) if flags and not flags[0].startswith("-") else args.model
    serve(model, args.host, args.port, flags)


def _say(args: argparse.Namespace) -> None:
    from voxcpm2_talker import Request
    from voxcpm2_talker.audio.files import check_destination

    options = {name: value for name in REQUEST_FLAGS if (value := getattr(args, name)) is not None}
    request = Request(_read_text(args.file) if args.file else args.text, **options)
    check_destination(args.output)
    if args.ref_audio and not args.ref_audio.exists():
        raise TalkerError(f"--ref-audio: there is no file {args.ref_audio}")
    speech = _speak(request, args)
    speech.save(args.output)
    print(f"{args.output}: {speech.seconds:.2f} s, seed {speech.seed}")
    if speech.finish_reason == "length":
        print("The take ended at its length limit, so it may be cut short.", file=sys.stderr)


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        # The standard library's way to tell UTF-8, UTF-16 and UTF-32 apart, marked or not.
        return data.decode(json.detect_encoding(data)).strip()
    except OSError as error:
        raise TalkerError(f"--file: cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise TalkerError(
            f"--file: {path} is not Unicode text, at byte {error.start}; save it as UTF-8"
        ) from error


def _speak(request: "Request", args: argparse.Namespace) -> "Speech":
    from dataclasses import replace

    import numpy as np
    from tqdm import tqdm

    from voxcpm2_talker import Engine
    from voxcpm2_talker.checkpoint import DEFAULT_MODEL, DEMO_NOTE

    model = args.model or DEFAULT_MODEL
    if model == "demo":
        print(DEMO_NOTE, file=sys.stderr)
    engine = Engine(model, device=args.device, dtype=args.dtype, max_batch_size=1)
    chunks = list(tqdm(engine.stream(request), "Speaking", unit=" patches", delay=1))
    return replace(chunks[-1], audio=np.concatenate([chunk.audio for chunk in chunks]))
