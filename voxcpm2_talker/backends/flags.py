"""The flags of `vllm serve` that we read. All others pass through to vLLM unread."""

import sys
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

# Each flag with its other spelling, by argparse's `nargs`. Their values stay strings.
VLLM_FLAGS: dict[int | str, tuple[str, ...]] = {
    0: ("enforce-eager", "allow-credentials", "headless", "enable-lora", "async-scheduling"),
    "+": ("served-model-name", "allowed-media-domains"),
    "?": (
        *("revision", "download-dir", "dtype", "quantization -q", "kv-cache-dtype"),
        "gpu-memory-utilization --device-memory-utilization",
        *("max-model-len", "max-num-seqs", "max-num-queued-reqs", "max-num-batched-tokens"),
        *("allowed-local-media-path", "allowed-origins", "allowed-methods", "allowed-headers"),
        *("root-path", "uds", "ssl-certfile", "ssl-keyfile", "middleware"),
        *("config", "deploy-config", "stage-id", "stage-overrides"),
        *("omni-master-address -oma", "omni-dp-size-local", "forced-aligner"),
        *("device-ids", "data-parallel-size -dp", "speculative-config -sc"),
        *("tensor-parallel-size -tp", "pipeline-parallel-size -pp"),
    ),
}


class _PassedOn(Action):
    """Stores a flag's value, and keeps its words in `vllm_flags` for vLLM's own parser."""

    def __call__(self, _: Any, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        values = value if isinstance(value, list) else [value] * (value is not None)
        namespace.vllm_flags = [*namespace.vllm_flags, flag, *values]
        setattr(namespace, self.dest, True if self.nargs == 0 else value or "")


def add_vllm_flags(parser: ArgumentParser) -> None:
    """Adds the flags, each None unless given. As in vLLM, a name may have underscores."""
    parser.set_defaults(vllm_flags=[])
    # Not passed on, since every user can read a command line.
    parser.add_argument("--api-key", "--api_key", nargs="+", metavar="KEY", help=SUPPRESS)
    parser.add_argument("--hf-token", "--hf_token", nargs="?", const="", help=SUPPRESS)
    for nargs, flags in VLLM_FLAGS.items():
        for name, *short in map(str.split, flags):
            spellings = dict.fromkeys((f"--{name}", f"--{name.replace('-', '_')}", *short))
            parser.add_argument(*spellings, nargs=nargs, action=_PassedOn, help=SUPPRESS)


def process_flags() -> Namespace:
    """Returns the flags on this process's command line, which vLLM does not show to a plugin."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add_vllm_flags(parser)
    given = Namespace()
    with suppress(ArgumentError):  # the program's own parser reports it
        parser.parse_known_args(sys.argv[1:], given)
    return given


def given_vllm_flags(args: Namespace) -> dict[str, Any]:
    """Returns the values of the flags above that were given, by their names in `args`."""
    names = (flag.split()[0].replace("-", "_") for flags in VLLM_FLAGS.values() for flag in flags)
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
