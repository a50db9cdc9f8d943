"""Writing speech to a file."""

import io
from pathlib import Path

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import TalkerError

FORMATS = (".wav", ".flac", ".mp3", ".ogg")


def check_destination(path: Path) -> None:
    """Cheap enough to call before the speech is made."""
    if path.suffix.lower() not in FORMATS:
        raise TalkerError(f"cannot write {path}: the name must end in one of {', '.join(FORMATS)}")
    if not path.parent.is_dir():
        raise TalkerError(f"cannot write {path}: there is no folder {path.parent}")


def write_audio(path: Path, samples: Samples, rate: int) -> None:
    import soundfile

    check_destination(path)
    encoded = io.BytesIO()
    with soundfile.SoundFile(encoded, "w", rate, 1, format=path.suffix[1:]) as file:
        # libsndfile's Vorbis encoder puts each write on the stack.
        for start in range(0, len(samples), rate):
            file.write(samples[start : start + rate])
    try:
        path.write_bytes(encoded.getvalue())
    except OSError as error:
        raise TalkerError(f"cannot write {path}: {error.strerror}") from error
