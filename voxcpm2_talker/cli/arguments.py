"""The flags and value types that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from voxcpm2_talker.presets import QUANTIZATIONS

MODELS = "a hub id, a folder, or `demo`, the built-in test voice"
MODEL_HELP = f"{MODELS} (default: openbmb/VoxCPM2)"
PRESET_HELP = "trades exactness for speed; `doctor` measures each (default: exact)"
MAX_COUNT = 4096


def add_machine_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--dtype", choices=["float32", "bfloat16"], help="(default: the model's)")
    add("--quantization", choices=QUANTIZATIONS, help="for a CPU (default: the preset's)")


def count(text: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_COUNT):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MAX_COUNT}")
    return int(text)


def valid_text(text: str) -> str:
    """Returns the text if it is UTF-8, or raises a `ValueError` for argparse to report."""
    return text.encode().decode()


def named_path(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise ArgumentTypeError(f"{text!r} is not a name, then =, then a path")
    return name, Path(path).expanduser()  # a shell leaves a ~ after the = as it is
