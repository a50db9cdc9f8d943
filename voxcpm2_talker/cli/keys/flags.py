"""The arguments of `voxcpm2-talker keys`."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from functools import partial
from pathlib import Path


def add_keys_flags(keys: ArgumentParser) -> None:
    where = ArgumentParser(add_help=False)
    where.add_argument("--file", type=Path, required=True, help="the one of `serve --keys`")
    actions = keys.add_subparsers(dest="action", required=True)
    action = partial(actions.add_parser, parents=[where], allow_abbrev=False)
    add = action("add", help="print a new key for a caller, or a second one for a rotation")
    change = action("set", help="change a caller's options, and keep its keys")
    remove = action("remove", help="remove a caller, or one of its keys")
    action("list", help="print each key's caller, id and options")
    for named in (add, change, remove):
        named.add_argument("name", metavar="NAME")
    remove.add_argument("--id", help="only this key, as `list` shows it")
    for command in (add, change):
        option = partial(command.add_argument, default=SUPPRESS)
        option("--admin", action=BooleanOptionalAction, help="manages the server and shared voices")
        limit = partial(option, type=_limit, metavar="N")
        limit("--max-streams", help="requests and turns spoken at once, or `none`")
        limit("--chars-per-minute", help="characters of text in a minute, or `none`")


def _limit(text: str) -> int | None:
    if text == "none":
        return None
    if not (text.isdecimal() and len(text) <= 12 and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is not `none` or a number above 0 of up to 12 digits")
    return int(text)
