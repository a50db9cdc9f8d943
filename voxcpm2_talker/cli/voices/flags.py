"""The arguments of `voxcpm2-talker voices`."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from voxcpm2_talker.cli.arguments import valid_text


def add_voices_flags(voices: ArgumentParser) -> None:
    where = ArgumentParser(add_help=False)
    one = where.add_mutually_exclusive_group()
    one.add_argument("--store", type=Path, metavar="DIR", help="(default: $SPEAKER_SAMPLES_DIR)")
    one.add_argument("--url", help="a server, in place of a folder")
    where.add_argument("--api-key", metavar="KEY", help="for --url (default: $VLLM_API_KEY)")
    actions = voices.add_subparsers(dest="action", required=True)
    action = partial(actions.add_parser, parents=[where], allow_abbrev=False)
    action("list", help="print each name and its transcript")
    add = action("add", help="save a clip under a name")
    export = action("export", help="write a voice's clip, and its transcript beside it")
    for named in (add, action("remove", help="delete a voice"), export):
        named.add_argument("name", type=valid_text, metavar="NAME")
    add.add_argument("clip", type=Path, metavar="CLIP")
    text = partial(add.add_argument, type=valid_text, metavar="TEXT")
    text("--consent", required=True, help="your record of the speaker's consent")
    text("--ref-text", help="what the clip says (default: a .txt file beside it)")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="a wav")
