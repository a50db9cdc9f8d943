"""The `voxcpm2-talker` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.flags import REQUEST_FLAGS, make_parser

if TYPE_CHECKING:
    from voxcpm2_talker import Request, Speech


def main(argv: list[str] | None = None) -> int:
    parser = make_parser()
    args, rest = parser.parse_known_args(argv)
    if rest and args.command != "serve":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        return _run(args, rest)
    except TalkerError as error:
        print(f"voxcpm2-talker: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _run(args: argparse.Namespace, rest: list[str]) -> int:
    if args.command == "bench":
        from voxcpm2_talker.bench.command import bench

        return bench(args)
    if args.command == "doctor":
        from voxcpm2_talker.doctor.command import doctor

        return doctor(args)
    if args.command == "serve":
        _serve(args, rest)
    else:
        _say(args)
    return 0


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
    machine = {name: getattr(args, name) for name in ("device", "dtype", "quantization")}
    engine = Engine(model, max_batch_size=1, **machine)
    chunks = list(tqdm(engine.stream(request), "Speaking", unit=" patches", delay=1))
    return replace(chunks[-1], audio=np.concatenate([chunk.audio for chunk in chunks]))
