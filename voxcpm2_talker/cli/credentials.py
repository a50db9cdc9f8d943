"""Moves `serve`'s keys and hub token into the environment, since anyone can read a command line."""

import json
import os
import sys
from collections.abc import Iterator

from voxcpm2_talker.environment import SETTINGS_VARIABLE

KEY_FLAGS = "--api-key", "--api_key"
TOKEN_FLAGS = "--hf-token", "--hf_token"


def hide_credentials(arguments: list[str], keys: list[str], hf_token: str | None) -> None:
    """Restarts this process without them, under the same id, if they are on its command line.

    `ps` would otherwise show them for the server, and for each process that it forks.
    """
    if hf_token is not None:  # the bare flag asks for the saved login
        os.environ.pop("HF_HUB_DISABLE_IMPLICIT_TOKEN", None)
    if hf_token:
        os.environ["HF_TOKEN"] = hf_token
    if (keys or hf_token) and os.name == "posix" and sys.orig_argv[-len(arguments) :] == arguments:
        if keys:
            os.environ[SETTINGS_VARIABLE] = json.dumps({"api_keys": keys})
        program = sys.orig_argv[1 : -len(arguments)]
        rest = list(_without_keys(arguments, keys))
        os.execv(sys.executable, [sys.executable, *program, *_without_token(rest)])


def _without_keys(arguments: list[str], keys: list[str]) -> Iterator[str]:
    is_key = False
    for word in arguments:
        is_key = word in KEY_FLAGS or (is_key and (word in keys or not word.startswith("-")))
        if not is_key and word.partition("=")[0] not in KEY_FLAGS:
            yield word


def _without_token(arguments: list[str]) -> Iterator[str]:
    """Yields the other words. The flag has one value at most, so the model may follow it."""
    for previous, word in zip(["", *arguments], arguments, strict=False):
        is_value = previous in TOKEN_FLAGS and not word.startswith("-")
        if not is_value and word.partition("=")[0] not in TOKEN_FLAGS:
            yield word
