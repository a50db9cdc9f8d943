"""Writing speech to a file."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import TalkerError

FORMATS = (".wav", ".flac", ".mp3", ".ogg")
MAX_WAV_SAMPLES = 2**31 - 1024


def check_destination(path: Path, endings: tuple[str, ...] = FORMATS) -> None:
    """Cheap enough to call before the speech is made."""
    if path.suffix.lower() not in endings:
        raise TalkerError(f"cannot write {path}: the name must end in one of {', '.join(endings)}")
    if not path.parent.is_dir():
        raise TalkerError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise TalkerError(f"cannot write {path}: it is a folder")


def write_audio(path: Path, samples: Samples, rate: int) -> None:
    check_destination(path)
    encoded = io.BytesIO()
    with audio_writer(encoded, path.suffix, rate, len(samples) > MAX_WAV_SAMPLES) as write:
        write(samples)
    try:
        path.write_bytes(encoded.getvalue())
    except OSError as error:
        raise TalkerError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def audio_writer(
    target: io.BytesIO | int, ending: str, rate: int, is_huge: bool
) -> Iterator[Callable[[Samples], None]]:
    """Encodes as it goes. A wav that `is_huge` is written as RF64, whose sizes have 64 bits."""
    import soundfile

    kind = "rf64" if is_huge and ending.lower() == ".wav" else ending[1:]
    with soundfile.SoundFile(target, "w", rate, 1, format=kind, closefd=False) as file:

        def write(samples: Samples) -> None:
            # libsndfile's Vorbis encoder puts each write on the stack.
            for start in range(0, len(samples), rate):
                file.write(samples[start : start + rate])

        yield write
