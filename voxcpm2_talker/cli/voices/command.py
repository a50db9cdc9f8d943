"""Lists, adds, removes and exports saved voices, in a folder or on a server."""

import os
from argparse import Namespace
from pathlib import Path

from voxcpm2_talker.audio.files import check_destination
from voxcpm2_talker.cli.voices.stores import FolderStore, ServerStore, Store
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.server.middleware.bodies import UPLOAD
from voxcpm2_talker.voices.mapped import transcript_beside
from voxcpm2_talker.voices.saved import store_folder
from voxcpm2_talker.voices.voice import key_of


def voices(args: Namespace) -> int:
    key = args.api_key or os.environ.get("VLLM_API_KEY")
    store = ServerStore(args.url, key) if args.url else FolderStore(args.store or store_folder())
    try:
        {"list": _list, "add": _add, "remove": _remove, "export": _export}[args.action](store, args)
    except OSError as error:
        raise TalkerError(f"{error.filename or args.action}: {error.strerror or error}") from error
    return 0


def _list(store: Store, args: Namespace) -> None:
    for name, transcript in sorted(store.transcripts().items()):
        print(_printable(name), _printable(transcript), sep="\t")


def _add(store: Store, args: Namespace) -> None:
    if args.clip.stat().st_size > UPLOAD.mebibytes << 20:
        raise TalkerError(f"{args.clip} is over the limit of {UPLOAD.mebibytes} MiB")
    transcript = transcript_beside(args.clip) if args.ref_text is None else args.ref_text
    fields = {"name": args.name, "consent": args.consent, "ref_text": transcript or ""}
    store.add(fields, args.clip)
    print(f"saved {args.name!r}, {'with' if transcript else 'without'} a transcript")


def _remove(store: Store, args: Namespace) -> None:
    store.remove(args.name)
    print(f"removed {args.name!r}")


def _export(store: Store, args: Namespace) -> None:
    """Writes the clip and its transcript, in the form that `add` and `serve --voice` read."""
    clip: Path = args.output
    check_destination(clip, (".wav",))
    beside = clip.with_suffix(".txt")
    for path in (clip, beside):
        if path.exists():  # an old transcript would be mistaken for this clip's
            raise TalkerError(f"{path} exists; remove it, or choose another name")
    transcripts = {key_of(name): text for name, text in store.transcripts().items()}
    clip.write_bytes(store.wav(args.name))
    if transcript := transcripts.get(key_of(args.name)):
        beside.write_text(f"{transcript}\n", encoding="utf-8")
    print(f"wrote {clip}" + f" and {beside}" * bool(transcript))


def _printable(text: str) -> str:
    """Blanks control characters, so that an upload can forge no line or terminal command."""
    return "".join(character if character.isprintable() else " " for character in text)
