"""Adds, changes, removes and lists the callers of a key file."""

import sys
from argparse import Namespace

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.server.callers import key_file
from voxcpm2_talker.server.callers.key_file import MAX_KEYS, KeyFile, StoredCaller

OPTIONS = "admin", "max_streams", "chars_per_minute"
COLUMNS = "NAME", "ID", "CREATED", "ROLE", "MAX-STREAMS", "CHARS-PER-MINUTE"


def keys(args: Namespace) -> int:
    args.file = args.file.expanduser()
    {"add": _add, "set": _set, "remove": _remove, "list": _list}[args.action](args)
    return 0


def _add(args: Namespace) -> None:
    try:
        key_file.check_name(args.name)
    except ValueError as error:
        raise TalkerError(str(error)) from None
    with key_file.editing(args.file, may_create=True) as content:
        caller = _find(content, args.name)
        if caller is None:
            caller = StoredCaller(name=args.name, keys=[])
            content.callers.append(caller)
        if len(caller.keys) >= MAX_KEYS:
            raise TalkerError(
                f"{args.name} has {MAX_KEYS} keys already; first run "
                f"`keys remove {args.name} --id ID` with {_ids(caller)}"
            )
        _apply_options(caller, args)
        key = caller.add_key()
    print(key)
    older = f" Its key {caller.keys[0].id} works until you remove it." * (len(caller.keys) > 1)
    print(f"{args.name}'s key {caller.keys[-1].id} is shown only once.{older}", file=sys.stderr)


def _set(args: Namespace) -> None:
    if not any(option in args for option in OPTIONS):
        raise TalkerError("give --admin, --no-admin, --max-streams or --chars-per-minute")
    with key_file.editing(args.file) as content:
        _apply_options(_existing(content, args), args)
    print(f"changed {args.name}")


def _remove(args: Namespace) -> None:
    with key_file.editing(args.file) as content:
        caller = _existing(content, args)
        kept = [key for key in caller.keys if args.id not in (None, key.id)]
        if args.id is not None and kept == caller.keys:
            raise TalkerError(f"{args.name} has no key of that id; use {_ids(caller)}")
        caller.keys = kept
        if not kept:
            content.callers.remove(caller)
    print(f"removed {args.name}'s key {args.id}" if kept else f"removed {args.name}")


def _list(args: Namespace) -> None:
    rows: list[tuple[str, ...]] = [COLUMNS]
    for caller in sorted(key_file.read(args.file).callers, key=lambda each: each.name.lower()):
        limits = (str(limit or "none") for limit in (caller.max_streams, caller.chars_per_minute))
        options = "admin" if caller.admin else "caller", *limits
        keys = [(key.id, key.created.isoformat() if key.created else "-") for key in caller.keys]
        rows += [(caller.name, *key, *options) for key in keys or [("-", "-")]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _find(content: KeyFile, name: str) -> StoredCaller | None:
    """Returns the caller of this name. One that differs only by case is an error."""
    caller = next((each for each in content.callers if each.name.lower() == name.lower()), None)
    if caller and caller.name != name:
        raise TalkerError(f"{name!r} differs only by case from the caller {caller.name!r}")
    return caller


def _existing(content: KeyFile, args: Namespace) -> StoredCaller:
    caller = _find(content, args.name)
    if caller is None:
        raise TalkerError(f"{args.file} has no caller {args.name!r}")
    return caller


def _apply_options(caller: StoredCaller, args: Namespace) -> None:
    for option in OPTIONS:
        if option in args:
            setattr(caller, option, getattr(args, option))


def _ids(caller: StoredCaller) -> str:
    return " or ".join(key.id for key in caller.keys)
