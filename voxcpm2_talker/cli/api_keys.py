"""Moves `serve --api-key` into the environment, since every user can read a command line."""

import os
import sys
from argparse import ArgumentParser

from voxcpm2_talker.server.config import announce_api_keys


def hide_api_keys(arguments: list[str]) -> list[str]:
    """Announces the keys among the command's arguments, and returns the other arguments.

    If they are this process's own command line, it starts again without the keys, under the same
    process id. `ps` would otherwise show them for the server, and for each process that it forks.
    """
    parser = ArgumentParser("voxcpm2-talker serve", add_help=False, allow_abbrev=False)
    parser.add_argument("--api-key", "--api_key", nargs="+", metavar="KEY")
    given, others = parser.parse_known_args(arguments)
    if given.api_key is None:
        return arguments
    announce_api_keys(given.api_key)
    if os.name == "posix" and sys.orig_argv[-len(arguments) :] == arguments:
        program = sys.orig_argv[1 : -len(arguments)]
        os.execv(sys.executable, [sys.executable, *program, *others])
    return others
