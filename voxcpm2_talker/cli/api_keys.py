"""Moves `serve --api-key` into the environment, since every user can read a command line."""

import json
import os
import sys
from collections.abc import Iterator

from voxcpm2_talker.environment import SETTINGS_VARIABLE

SPELLINGS = "--api-key", "--api_key"


def hide_api_keys(arguments: list[str], keys: list[str]) -> None:
    """Restarts this process without the keys, under the same id, if they are on its command line.

    `ps` would otherwise show them for the server, and for each process that it forks.
    """
    if os.name == "posix" and sys.orig_argv[-len(arguments) :] == arguments:
        os.environ[SETTINGS_VARIABLE] = json.dumps({"api_keys": keys})
        program = sys.orig_argv[1 : -len(arguments)]
        os.execv(sys.executable, [sys.executable, *program, *_without_keys(arguments, keys)])


def _without_keys(arguments: list[str], keys: list[str]) -> Iterator[str]:
    is_key = False
    for word in arguments:
        is_key = word in SPELLINGS or (is_key and (word in keys or not word.startswith("-")))
        if not is_key and word.partition("=")[0] not in SPELLINGS:
            yield word
