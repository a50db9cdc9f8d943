"""Writes speech to a file."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from voxcpm2_talker.audio.clips import Clip, Samples
from voxcpm2_talker.audio.drafts import draft_of
from voxcpm2_talker.audio.rf64 import widen_if_too_large
from voxcpm2_talker.audio.tags import COMMENT, append_wav_tag
from voxcpm2_talker.errors import TalkerError

FORMATS = (".wav", ".flac", ".mp3", ".ogg")


def check_destination(path: Path, endings: tuple[str, ...] = FORMATS) -> None:
    """Refuses a path that cannot be written. It is cheap, so call it before making speech."""
    if path.suffix.lower() not in endings:
        raise TalkerError(f"cannot write {path}: the name must end in one of {', '.join(endings)}")
    if not path.parent.is_dir():
        raise TalkerError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise TalkerError(f"cannot write {path}: it is a folder")


def check_not_an_input(output: Path, inputs: Iterable[Path]) -> None:
    for path in inputs:
        if is_same_file(output, path):
            raise TalkerError(f"cannot write {output}: that would overwrite the input {path}")


def is_same_file(one: Path, other: Path) -> bool:
    """Whether both exist and are one regular file, through whatever links or spelling."""
    try:
        return one.is_file() and one.samefile(other)
    except OSError:  # whoever opens a file that cannot be reached reports that
        return False


def files_among(clips: Iterable[Clip | None]) -> tuple[Path, ...]:
    """Returns the absolute paths of those clips that are given as files."""
    return tuple(Path(clip).absolute() for clip in clips if isinstance(clip, str | os.PathLike))


def write_audio(path: Path, samples: Samples, rate: int) -> None:
    check_destination(path)
    with draft_of(path) as file, audio_writer(file, path.suffix, rate) as write:
        write(samples)


@contextmanager
def audio_writer(draft: BinaryIO, ending: str, rate: int) -> Iterator[Callable[[Samples], None]]:
    """Yields a function that encodes samples, and tags the file. A wav over 4 GiB becomes RF64."""
    import soundfile

    descriptor = draft.fileno()
    is_wav = ending.lower() == ".wav"
    with soundfile.SoundFile(descriptor, "w", rate, 1, format=ending[1:], closefd=False) as file:
        if not is_wav:
            file.comment = COMMENT

        def write(samples: Samples) -> None:
            # libsndfile's Vorbis encoder puts each write on the stack.
            for start in range(0, len(samples), rate):
                file.write(samples[start : start + rate])

        yield write
    _check_room(descriptor)
    if is_wav:
        append_wav_tag(draft)
        widen_if_too_large(draft)


def _check_room(descriptor: int) -> None:
    """Raises `OSError` if the file cannot grow by one byte.

    libsndfile does not report a failure to write the end of a flac, mp3 or ogg file.
    """
    size = os.fstat(descriptor).st_size
    os.pwrite(descriptor, b"\0", size)
    os.ftruncate(descriptor, size)
