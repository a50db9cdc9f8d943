"""Runs each part in a process of its own, and writes the report anew after each.

This process imports no torch, so it holds no GPU, and outlives whatever a part does to one.
"""

import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from accept.machine import detect_machine
from accept.parts import NAMES, budget, plan, seconds_for
from accept.report import Report
from accept.run import run


def main(argv: list[str] | None = None) -> int:
    args = _parse(argv)
    began = time.monotonic()
    # Either signal then stops the running part too. A background job would inherit an ignored
    # SIGINT.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    machine = detect_machine()
    parts = [part for part in plan(machine, args) if not args.only or part.name in args.only]
    deadline = began + (args.seconds or seconds_for(plan(machine, args)))
    report = Report(args.out, machine, args.model, [part.name for part in parts])
    try:
        for index, part in enumerate(parts):
            seconds = budget(parts[index:], deadline - time.monotonic())
            print(f"{part.name}: up to {seconds:.0f} s", file=sys.stderr, flush=True)
            report.add(run(part, seconds))
    except KeyboardInterrupt:
        print("Interrupted", file=sys.stderr)
    print(f"{report.text()}\nThe report is {report.path}")
    return int(not report.passed)


def _parse(argv: list[str] | None) -> Namespace:
    parser = ArgumentParser("python -m accept", description="Checks this machine, in one report.")
    add = parser.add_argument
    add("--model", help="use these weights, and check them against the authors' and with Whisper")
    add("--whisper", default="openai/whisper-base", help="a hub id or a folder (%(default)s)")
    add("--out", type=_folder, default=Path("build/accept"), help="a folder (%(default)s)")
    add("--seconds", type=int, help="for all parts together (570, or 700 with a model on a GPU)")
    add("--only", nargs="+", choices=NAMES, metavar="PART", help=f"of {', '.join(NAMES)}")
    args = parser.parse_args(argv)
    if not args.model and {"parity", "whisper"} & set(args.only or ()):
        parser.error("parity and whisper need a model")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {args.out}: {error.strerror}")
    return args


def _folder(text: str) -> Path:
    return Path(text).expanduser()  # a shell leaves the ~ of make's OUT=~/x as it is


if __name__ == "__main__":
    raise SystemExit(main())
