"""Names that the operator gives to clips."""

from collections.abc import Mapping
from pathlib import Path

from voxcpm2_talker.environment import PREFIX, read_named_paths
from voxcpm2_talker.errors import RequestError, TalkerError
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, Voice, key_of

VARIABLE = f"{PREFIX}VOICES"


def clips_from_environment() -> dict[str, Path]:
    return read_named_paths(VARIABLE)


def read_mapped(clips: Mapping[str, Path]) -> dict[str, Voice]:
    """Reads each clip and its transcript, once, so that a voice outlasts changes to its files."""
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
    """Returns the text of the `.txt` file beside a clip, if there is one."""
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
