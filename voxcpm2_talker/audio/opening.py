"""Opens a user's audio file for the decoder, and names it in the decoder's errors."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from voxcpm2_talker.audio.limits import MAX_UPLOAD_MEBIBYTES
from voxcpm2_talker.errors import RequestError

MEBIBYTE = 1 << 20


@contextmanager
def open_audio(path: Path) -> Iterator[BinaryIO]:
    """Yields a seekable file. A pipe is copied to a temporary one, since audio is read twice."""
    # By its descriptor the file has no name, so FFmpeg cannot go by the ending.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            while part := file.read(MEBIBYTE):
                if copy.tell() + len(part) > MAX_UPLOAD_MEBIBYTES * MEBIBYTE:
                    raise RequestError(
                        f"{path} is over a pipe's limit of {MAX_UPLOAD_MEBIBYTES} MiB; "
                        "save it as a file"
                    )
                copy.write(part)
            copy.seek(0)
            yield copy


@contextmanager
def errors_about(name: object) -> Iterator[None]:
    """Replaces `ref_audio`, which is what a `RequestError` calls any audio, with this name."""
    try:
        yield
    except RequestError as error:
        raise RequestError(str(error).replace("ref_audio", str(name), 1)) from error
