"""The flags of `say`."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

from voxcpm2_talker.cli.arguments import (
    MODEL_HELP,
    PRESET_HELP,
    add_machine_flags,
    count,
    named_path,
    valid_text,
)
from voxcpm2_talker.presets import PRESETS

REQUEST_FLAGS = {
    "voice": (str, "NAME", "a saved voice, or one of OpenAI's names"),
    "ref_audio": (Path, "FILE", "a clip of the voice to clone"),
    "ref_text": (str, "TEXT", "what the clip says; with it, the clip is continued"),
    "mode": (str, "MODE", "reference, continuation or ref_continuation"),
    "instructions": (str, "TEXT", "a style, or a description of the voice"),
    "seed": (int, "N", "repeats the speech (default: a fresh one)"),
    "max_new_tokens": (int, "N", "at most this many patches of 160 ms"),
    "cfg_value": (float, "X", "strength of guidance (default: 2.0)"),
    "inference_timesteps": (int, "N", "solver steps a patch (default: the preset's, 10 in exact)"),
    "solver": (str, "NAME", "euler or ab2 (default: the preset's)"),
    "cfg_interval": (int, "N", "renew the guidance in every Nth step (default: the preset's)"),
    "speed": (float, "X", "from 0.25 to 4, at the same pitch (default: 1)"),
    "sample_rate": (int, "HZ", "8000, 16000, 22050, 24000, 32000, 44100 or 48000, the default"),
    "language": (str, "NAME", "for cutting and numbers, such as de (default: that of most words)"),
    "segment_chars": (int, "N", "the longest segment; 0 never cuts (default: auto)"),
}


def add_say_flags(say: ArgumentParser) -> None:
    source = say.add_mutually_exclusive_group(required=True)
    source.add_argument("text", nargs="?", metavar="TEXT")
    formats = "plain text, Markdown, HTML, EPUB, Word (docx), PDF or subtitles (srt, vtt, ass, ssa)"
    source.add_argument("--file", type=Path, help=formats)
    outputs = "wav, flac, mp3, ogg, m4b, or a folder for a file a chapter"
    say.add_argument("-o", "--output", type=Path, metavar="OUT", help=outputs)
    say.add_argument("--model", help=MODEL_HELP)
    for name, (kind, metavar, text) in REQUEST_FLAGS.items():
        say.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)
    add = say.add_argument
    add("--normalize", action="store_true", help="spell out numbers and dates first")
    add("--lora", type=_adapter, metavar="DIR", help="speak with this adapter")
    add("--subtitles", type=Path, metavar="FILE", help="write srt or vtt too, a cue a segment")
    add("--subtitle-words", type=count, metavar="N", help="at most this many words in a cue")
    add("--aligner", metavar="WHISPER", help="time those words with this Whisper model")
    add("--encoding", help="of --file, such as cp1252 (default: UTF-8, UTF-16 or UTF-32)")
    add("--markdown", action="store_true", help="read it as Markdown, as a .md file is")
    add("--lexicon", type=Path, metavar="FILE", help="lines of: word = how to say it")
    add("--watermark", action="store_true", help="add a watermark, which `detect` finds")
    add("--url", help="a running server, which speaks in place of this machine")
    add("--api-key", metavar="KEY", help="for --url (default: $VLLM_API_KEY)")
    add("--preset", choices=PRESETS, help=PRESET_HELP)
    add_machine_flags(say)
    _books(say.add_argument_group("books").add_argument)
    _dubbing(say.add_argument_group("scripts and dubbing").add_argument)


def _books(add: Callable[..., object]) -> None:
    add("--dry-run", action="store_true", help="print each segment as JSON, and speak nothing")
    add("--chapters", metavar="N-N,N", help="only these, such as 2-3,7; --dry-run lists them")
    add("--parts", type=Path, metavar="DIR", help="keeps the segments (default: OUT.parts)")
    add("--redo", type=_indices, default=[], metavar="N,N", help="make these segments again")
    add("--check", action="store_true", help="have Whisper check each segment, and redo bad ones")
    add("--check-model", metavar="WHISPER", help="for --check (default: openai/whisper-base)")
    levels = "of every voice, or off (default: -18 for m4b, otherwise off)"
    add("--loudness", type=_lufs, default="auto", metavar="LUFS", help=levels)
    add("--paragraph-pause", type=float, metavar="S", help="(default: 0.5)")
    add("--heading-pause", type=float, metavar="S", help="(default: 1.2)")
    formats = ["mp3", "ogg", "flac", "wav"]
    add("--chapter-format", choices=formats, default="mp3", help="in a folder (default: mp3)")
    add("--title", type=valid_text, help="of an m4b (default: the document's)")
    add("--author", type=valid_text, help="of an m4b (default: the document's)")
    add("--cover", type=Path, metavar="FILE", help="of an m4b, as JPEG or PNG")


def _dubbing(add: Callable[..., object]) -> None:
    roles = 'the voice for "NAME: line", or for a speaker in subtitles; repeat it for each'
    add("--cast", type=_role, action="append", default=[], metavar="NAME=VOICE", help=roles)
    add("--max-speed", type=float, metavar="X", help="for a cue that is too long (default: 1.5)")


def _role(text: str) -> tuple[str, str]:
    name, _, voice = (part.strip() for part in text.rpartition("="))
    if not name or not voice:
        raise ArgumentTypeError(f"{text!r} is not a name, then =, then a voice")
    return name, voice


def _indices(text: str) -> list[int]:
    if not all(number.isdecimal() for number in text.replace(",", " ").split()):
        raise ArgumentTypeError(f"{text!r} is not a list of numbers such as 17,40")
    return list(map(int, text.replace(",", " ").split()))


def _lufs(text: str) -> float | str | None:
    return {"auto": "auto", "off": None}[text] if text in ("auto", "off") else float(text)


def _adapter(text: str) -> Path:
    """Returns the adapter's folder. `say` needs no name for it, but takes `serve`'s form too."""
    return named_path(text)[1] if "=" in text and not Path(text).exists() else Path(text)
