"""The command line's arguments."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from functools import partial
from pathlib import Path

from voxcpm2_talker.presets import PRESETS, QUANTIZATIONS
from voxcpm2_talker.version import version

MODELS = "a hub id, a folder, or `demo`, the built-in test voice"
MODEL_HELP = f"{MODELS} (default: openbmb/VoxCPM2)"
AT_HAND_HELP = f"{MODELS} (default: openbmb/VoxCPM2 if downloaded, else full-size random weights)"
PRESET_HELP = "trades exactness for speed; `doctor` measures each (default: exact)"
MAX_COUNT = 4096
REQUEST_FLAGS = {
    "voice": (str, "NAME", "a saved voice, or one of OpenAI's names"),
    "ref_audio": (Path, "FILE", "a clip of the voice to clone"),
    "ref_text": (str, "TEXT", "what the clip says; with it, the clip is continued"),
    "mode": (str, "MODE", "reference, continuation or ref_continuation"),
    "instructions": (str, "TEXT", "a style, or a description of the voice"),
    "seed": (int, "N", "repeats a take (default: a fresh one)"),
    "max_new_tokens": (int, "N", "at most this many patches of 160 ms"),
    "cfg_value": (float, "X", "strength of guidance (default: 2.0)"),
    "inference_timesteps": (int, "N", "solver steps a patch (default: the preset's, 10 in exact)"),
    "solver": (str, "NAME", "euler or ab2 (default: the preset's)"),
    "cfg_interval": (int, "N", "renew the guidance in every Nth step (default: the preset's)"),
    "language": (str, "NAME", "for cutting and numbers, such as de (default: that of most words)"),
    "segment_chars": (int, "N", "cut the text into pieces this long; 0 never cuts (default: auto)"),
}


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="voxcpm2-talker", description="VoxCPM2 text-to-speech")
    parser.add_argument("--version", action="version", version=version())
    commands = parser.add_subparsers(dest="command", required=True)
    add = partial(commands.add_parser, allow_abbrev=False)
    _serve(add("serve", help="run the HTTP server"))
    _say(add("say", help="speak a text into a file"))
    _voices(add("voices", help="list, add, remove or export saved voices"))
    _bench(add("bench", help="measure speed, in this process or against servers"))
    _doctor(add("doctor", help="check this machine and these weights"))
    return parser


def _serve(serve: ArgumentParser) -> None:
    serve.usage = "%(prog)s [MODEL] [options] [any `vllm serve` flag]"
    serve.description = f"MODEL comes before vLLM's flags, and is {MODEL_HELP}."
    serve.add_argument("--model", help=SUPPRESS)  # vLLM's other way to name it
    serve.add_argument("--host", default="127.0.0.1", help="(default: %(default)s)")
    serve.add_argument("--port", type=int, default=8000, help="(default: %(default)s)")
    serve.add_argument(
        "--allowed-hosts",
        metavar="NAME,NAME",
        help="names that a request's Host header may have, such as a proxy's "
        "(default: localhost on loopback, otherwise any)",
    )
    serve.add_argument(
        "--engine",
        choices=["vllm-omni", "embedded"],
        help="(default: vllm-omni if it is installed)",
    )
    serve.add_argument("--preset", choices=PRESETS, help=PRESET_HELP)
    serve.add_argument("--replicas", type=_count, metavar="N", help="copies of it, one a GPU")
    seconds = partial(serve.add_argument, metavar="S")
    seconds("--drain-seconds", help="for calls to end after SIGTERM (default: 30)")
    seconds("--hang-seconds", help="after which a stuck engine is dead; 0 is never (default: 90)")
    serve.add_argument(
        "--max-live-streams",
        metavar="N",
        help="more get a 429 (default: auto, as many as can play without a gap)",
    )
    repeated = partial(serve.add_argument, type=_named, action="append", default=[])
    repeated("--lora", metavar="NAME=DIR", help="an adapter that requests may choose; repeatable")
    repeated("--voice", metavar="NAME=CLIP", help="give a voice's name this clip; repeatable")


def _say(say: ArgumentParser) -> None:
    source = say.add_mutually_exclusive_group(required=True)
    source.add_argument("text", nargs="?", metavar="TEXT")
    source.add_argument("--file", type=Path, help="plain text, Markdown, HTML or EPUB")
    outputs = "wav, flac, mp3, ogg, m4b, or a folder for a file a chapter"
    say.add_argument("-o", "--output", type=Path, metavar="OUT", help=outputs)
    say.add_argument("--model", help=MODEL_HELP)
    for name, (kind, metavar, text) in REQUEST_FLAGS.items():
        say.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)
    add = say.add_argument
    add("--normalize", action="store_true", help="spell out numbers and dates first")
    add("--lora", type=_adapter, metavar="DIR", help="speak with this adapter")
    add("--subtitles", type=Path, metavar="FILE", help="write srt or vtt too, a cue for each piece")
    add("--subtitle-words", type=_count, metavar="N", help="at most this many words in a cue")
    add("--aligner", metavar="WHISPER", help="time those words with this Whisper model")
    add("--encoding", help="of --file, such as cp1252 (default: UTF-8, UTF-16 or UTF-32)")
    add("--markdown", action="store_true", help="read it as Markdown, as a .md file is")
    add("--lexicon", type=Path, metavar="FILE", help="lines of: word = how to say it")
    add("--url", help="a running server, which speaks in place of this machine")
    add("--api-key", metavar="KEY", help="for --url (default: $VLLM_API_KEY)")
    add("--preset", choices=PRESETS, help=PRESET_HELP)
    _machine(say)
    _books(say.add_argument_group("books").add_argument)


def _books(add: Callable[..., object]) -> None:
    add("--dry-run", action="store_true", help="print each piece as JSON, and speak nothing")
    add("--parts", type=Path, metavar="DIR", help="keeps finished pieces (default: OUT.parts)")
    add("--redo", type=_indices, default=[], metavar="N,N", help="make these pieces again")
    add("--check", action="store_true", help="have Whisper listen, and try bad pieces again")
    add("--check-model", metavar="WHISPER", help="for --check (default: openai/whisper-base)")
    levels = "of every voice, or off (default: -18 for m4b, otherwise off)"
    add("--loudness", type=_lufs, default="auto", metavar="LUFS", help=levels)
    add("--paragraph-pause", type=float, metavar="S", help="(default: 0.5)")
    add("--heading-pause", type=float, metavar="S", help="(default: 1.2)")
    formats = ["mp3", "ogg", "flac", "wav"]
    add("--chapter-format", choices=formats, default="mp3", help="in a folder (default: mp3)")
    add("--title", type=_text, help="of an m4b (default: the document's)")
    add("--author", type=_text, help="of an m4b (default: the document's)")
    add("--cover", type=Path, metavar="FILE", help="of an m4b, as JPEG or PNG")


def _voices(voices: ArgumentParser) -> None:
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
        named.add_argument("name", type=_text, metavar="NAME")
    add.add_argument("clip", type=Path, metavar="CLIP")
    text = partial(add.add_argument, type=_text, metavar="TEXT")
    text("--consent", required=True, help="your record of the speaker's consent")
    text("--ref-text", help="what the clip says (default: a .txt file beside it)")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="a wav")


def _bench(bench: ArgumentParser) -> None:
    target = bench.add_mutually_exclusive_group()
    target.add_argument("--model", help=AT_HAND_HELP)
    target.add_argument("--url", action="append", help="a server; repeat it to compare several")
    add = bench.add_argument
    add("--api-key", metavar="KEY", help="sent to every --url")
    add("--authors", nargs="?", const="", metavar="MODEL", help="also run the `voxcpm` package")
    add("--concurrency", type=_counts, default="1,4,8", metavar="N,N", help="(default: 1,4,8)")
    add(
        "--scenarios",
        type=lambda text: list(dict.fromkeys(name.strip() for name in text.split(","))),
        default="short,long,cloned,staggered,poisson",
        metavar="A,B",
        help="(default: %(default)s; there are also clips, deep, agent and listeners)",
    )
    add("--rounds", type=_count, default=3, metavar="N", help="of each scenario (default: 3)")
    add("--max-new-tokens", type=_count, metavar="N", help="cut every take at this many patches")
    add("--json", type=Path, metavar="FILE", help="write the results here too")
    add("--plot", type=Path, metavar="FILE", help="draw them, as png, svg or pdf")
    add("--preset", choices=PRESETS, action="append", help="repeat it to compare (default: exact)")
    _machine(bench)


def _doctor(doctor: ArgumentParser) -> None:
    doctor.add_argument("model", nargs="?", metavar="MODEL", help=AT_HAND_HELP)
    add = doctor.add_argument
    add("--presets", type=_presets, default=list(PRESETS), metavar="A,B", help="(default: all)")
    add(
        "--whisper",
        default="openai/whisper-base",
        metavar="MODEL",
        help="counts each preset's misheard words, or is `off` (default: %(default)s)",
    )
    _machine(doctor)


def _machine(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--dtype", choices=["float32", "bfloat16"], help="(default: the model's)")
    add("--quantization", choices=QUANTIZATIONS, help="for a CPU (default: the preset's)")


def _text(text: str) -> str:
    """Bytes that are not UTF-8 raise a `ValueError` here, which argparse reports."""
    return text.encode().decode()


def _count(text: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_COUNT):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MAX_COUNT}")
    return int(text)


def _counts(text: str) -> list[int]:
    return sorted(set(map(_count, text.split(","))))


def _presets(text: str) -> list[str]:
    names = list(dict.fromkeys(text.replace(",", " ").split()))
    if not set(names) <= PRESETS.keys():
        raise ArgumentTypeError(f"{text!r} is not a list of presets: {', '.join(PRESETS)}")
    return names


def _indices(text: str) -> list[int]:
    if not all(number.isdecimal() for number in text.replace(",", " ").split()):
        raise ArgumentTypeError(f"{text!r} is not a list of numbers such as 17,40")
    return list(map(int, text.replace(",", " ").split()))


def _lufs(text: str) -> float | str | None:
    return {"auto": "auto", "off": None}[text] if text in ("auto", "off") else float(text)


def _named(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise ArgumentTypeError(f"{text!r} is not a name, then =, then a path")
    return name, Path(path).expanduser()  # a shell leaves a ~ after the = as it is


def _adapter(text: str) -> Path:
    """`say` needs no name for its one adapter, but takes `serve`'s form too."""
    return _named(text)[1] if "=" in text and not Path(text).exists() else Path(text)
