"""Names that the operator gives to clips."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from voxcpm2_talker.errors import RequestError, TalkerError
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, Voice, key_of

VARIABLE = "VOXCPM2_TALKER_VOICES"


def announce_voices(clips: Mapping[str, Path]) -> None:
    """Checks the clips, and passes them on to the server that this process starts."""
    if clips:
        read_mapped(clips := announced_voices() | dict(clips))
        paths = {name: str(path.expanduser().absolute()) for name, path in clips.items()}
        os.environ[VARIABLE] = json.dumps(paths)


def announced_voices() -> dict[str, Path]:
    try:
        return {name: Path(at) for name, at in json.loads(os.getenv(VARIABLE) or "{}").items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise TalkerError(f'{VARIABLE} must be JSON, such as {{"anna": "anna.wav"}}') from error


def read_mapped(clips: Mapping[str, Path]) -> dict[str, Voice]:
    """They are read once, so that a voice stays the same whatever becomes of its files."""
    voices: dict[str, Voice] = {}
    for name, path in clips.items():
        key = key_of(name.strip())
        if key == DEFAULT_VOICE or not key.isprintable():
            raise TalkerError(f"a voice cannot be named {name!r}")
        if key in voices:
            raise TalkerError(f"voice {name!r} is given twice; names have no case")
        voices[key] = _read(name, Path(path).expanduser())
    return voices


def _read(name: str, path: Path) -> Voice:
    from voxcpm2_talker.audio.clips import read_at_own_rate

    try:
        clip = read_at_own_rate(path)
    except RequestError as error:
        cause = str(error).replace("ref_audio", "its clip", 1)
        raise TalkerError(f"voice {name!r} ({path}): {cause}") from error
    return Voice(clip, transcript_beside(path))


def transcript_beside(clip: Path) -> str | None:
    path = clip.with_suffix(".txt")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise TalkerError(f"the transcript {path} cannot be read as UTF-8: {error}") from error
    if "\0" in text:  # UTF-16 without its mark is valid UTF-8
        raise TalkerError(f"the transcript {path} cannot be read as UTF-8: it holds NUL bytes")
    return " ".join(text.split()) or None
