"""Lists, adds, removes and exports saved voices, in a folder or on a server."""

import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from voxcpm2_talker.audio.files import check_destination
from voxcpm2_talker.audio.opening import open_audio
from voxcpm2_talker.cli.voices.stores import FolderStore, ServerStore, Store, form_file
from voxcpm2_talker.cli.voices.times import clock
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.server.callers.key_file import check_name
from voxcpm2_talker.synthesis.recognition.transcriber import whisper_model
from voxcpm2_talker.voices.mapped import transcript_beside
from voxcpm2_talker.voices.recordings.clip import MAX_CLIP_SECONDS, read_clip_seconds
from voxcpm2_talker.voices.saved import store_folder
from voxcpm2_talker.voices.store import VoiceStore
from voxcpm2_talker.voices.voice import key_of


def voices(args: Namespace) -> int:
    try:
        if args.action == "dataset":
            from voxcpm2_talker.cli.voices.dataset import dataset

            dataset(args)
        elif args.action == "callers":
            _callers(_folder(args))
        elif args.action == "purge":
            _purge(_folder(args), _caller(args))
        else:
            actions = {"list": _list, "add": _add, "remove": _remove, "export": _export}
            actions[args.action](_open_store(args), args)
    except OSError as error:
        raise TalkerError(f"{error.filename or args.action}: {error.strerror or error}") from error
    return 0


def _open_store(args: Namespace) -> Store:
    model = getattr(args, "model", None)
    whisper = getattr(args, "whisper", None)
    if args.url:
        if model or whisper:
            raise TalkerError("--model and --whisper cannot go with --url: the server uses its own")
        if args.caller is not None:
            raise TalkerError("--caller cannot go with --url: a server goes by --api-key")
        return ServerStore(args.url, args.api_key or os.environ.get("VLLM_API_KEY"))
    clip_seconds = MAX_CLIP_SECONDS
    if model:
        from voxcpm2_talker.inputs.checkpoint import find_config

        clip_seconds = read_clip_seconds(find_config(model))
    store = _folder(args) if args.caller is None else _folder(args).of_caller(_caller(args))
    return FolderStore(store, clip_seconds, whisper or whisper_model())


def _folder(args: Namespace) -> VoiceStore:
    return VoiceStore(args.store or store_folder())


def _caller(args: Namespace) -> str:
    try:
        return check_name(args.caller)
    except ValueError as error:
        raise TalkerError(str(error)) from None


def _callers(store: VoiceStore) -> None:
    for name in store.callers():
        print(_printable(name), len(store.of_caller(name).voices()), sep="\t")


def _purge(store: VoiceStore, caller: str) -> None:
    count = store.delete_caller(caller)
    if not count:
        raise TalkerError(f"{caller} has no voices in {store.folder}")
    print(f"removed {count} of {caller}'s voices, and none is left")


def _list(store: Store, args: Namespace) -> None:
    for voice in sorted(store.voices(), key=lambda voice: voice["name"]):
        adapter = [f"lora={voice['lora']}"] if voice.get("lora") else []
        print(*map(_printable, [voice["name"], voice.get("ref_text", ""), *adapter]), sep="\t")


def _add(store: Store, args: Namespace) -> None:
    path: Path | None = args.recording
    if path is None and not args.lora:
        raise TalkerError("give a RECORDING, or --lora for a voice that is only an adapter")
    transcript = transcript_beside(path) if path and args.ref_text is None else args.ref_text
    fields = {
        "name": args.name,
        "consent": args.consent,
        "ref_text": transcript,
        "lora": args.lora,
        "denoise": "true" * args.denoise,
        "transcribe": "true" * bool(args.transcribe or args.whisper),
    }
    with ExitStack() as files:
        recording = form_file(path, files.enter_context(open_audio(path))) if path else None
        reply = store.add({name: text for name, text in fields.items() if text}, recording)
    saved = reply["voice"].get("ref_text")
    print(f"saved {args.name!r}, {'with' if saved else 'without'} a transcript")
    if reply.get("recording"):  # vllm-omni's own route reports none
        print(_choice(reply["recording"]))
    if saved and saved != (transcript or "").strip():
        print(f"Whisper's transcript: {_printable(saved)}")
    for remark in reply.get("remarks", ()):
        print(_printable(remark))


def _choice(report: dict[str, Any]) -> str:
    """Says which part of the recording became the clip, and what was done to it."""
    start, end, whole = (clock(report[name]) for name in ("start", "end", "seconds"))
    part = f"chose {start} to {end} of {whole}" if report["is_cut"] else f"kept all {whole}"
    changes = ["removed noise"] * report["is_denoised"] + ["set the level"] * report["is_levelled"]
    return ", ".join([part, *changes]) if changes else f"{part}, unchanged"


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
    transcripts = {key_of(voice["name"]): voice.get("ref_text") for voice in store.voices()}
    clip.write_bytes(store.wav(args.name))
    if transcript := transcripts.get(key_of(args.name)):
        beside.write_text(f"{transcript}\n", encoding="utf-8")
    print(f"wrote {clip}" + f" and {beside}" * bool(transcript))


def _printable(text: str) -> str:
    """Blanks control characters, so that an upload can forge no line or terminal command."""
    return "".join(character if character.isprintable() else " " for character in text)
