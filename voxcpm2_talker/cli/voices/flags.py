"""The arguments of `voxcpm2-talker voices`."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from voxcpm2_talker.cli.arguments import valid_text

STORE_HELP = "(default: $SPEAKER_SAMPLES_DIR)"
DENOISE_HELP = "remove steady noise, such as hiss or a fan"
WHISPER_HELP = "a hub id or a folder (default: $VOXCPM2_TALKER_WHISPER, or openai/whisper-base)"


def add_voices_flags(voices: ArgumentParser) -> None:
    where = ArgumentParser(add_help=False)
    one = where.add_mutually_exclusive_group()
    one.add_argument("--store", type=Path, metavar="DIR", help=STORE_HELP)
    one.add_argument("--url", help="a server, in place of a folder")
    where.add_argument("--api-key", metavar="KEY", help="for --url (default: $VLLM_API_KEY)")
    where.add_argument("--caller", metavar="NAME", help="use this caller's private voices")
    actions = voices.add_subparsers(dest="action", required=True)
    action = partial(actions.add_parser, parents=[where], allow_abbrev=False)
    action("list", help="print each name, its transcript and its adapter")
    add = action("add", help="save the best part of a recording under a name")
    export = action("export", help="write a voice's clip, and its transcript beside it")
    for named in (add, action("remove", help="delete a voice"), export):
        named.add_argument("name", type=valid_text, metavar="NAME")
    _add(add)
    export.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="a wav")
    callers = action("callers", parents=[], help="print each caller that has private voices")
    purge = action("purge", parents=[], help="delete all private voices of a caller")
    purge.add_argument("--caller", required=True, metavar="NAME")
    for local in (callers, purge):
        local.add_argument("--store", type=Path, metavar="DIR", help=STORE_HELP)
    _dataset(action("dataset", parents=[], help="cut and transcribe recordings for fine-tuning"))


def _add(parser: ArgumentParser) -> None:
    add = parser.add_argument
    recording = add("recording", type=Path, metavar="RECORDING", help="optional with --lora")
    recording.required = False  # with nargs="?", argparse would not find it behind a flag
    text = partial(add, type=valid_text, metavar="TEXT")
    text("--consent", required=True, help="your record of the speaker's consent")
    text("--ref-text", help="what the recording says (default: a .txt file beside it)")
    add("--lora", type=valid_text, metavar="NAME", help="the server's adapter for this voice")
    add("--denoise", action="store_true", help=DENOISE_HELP)
    add("--transcribe", action="store_true", help="have Whisper write the clip's transcript")
    add("--whisper", metavar="MODEL", help=f"for --transcribe: {WHISPER_HELP}")
    add("--model", help="cut the clip to what this checkpoint can use, such as demo")


def _dataset(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("recordings", type=Path, nargs="+", metavar="RECORDING", help="each up to an hour")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="gets train.jsonl")
    add("--denoise", action="store_true", help=DENOISE_HELP)
    add("--whisper", metavar="MODEL", help=WHISPER_HELP)
    add("--language", metavar="CODE", help="such as en or zh (default: detected in each clip)")
    add("--device", help="for Whisper (default: cuda if there is one)")
